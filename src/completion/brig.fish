# Completion for brig, in fish.
function __brig_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l lines (brig __complete -- $words[2..-1] "$current" 2>/dev/null)
    switch "$lines[1]"
        case :names
            printf '%s\n' $lines[2..-1]
        case :dirs
            __fish_complete_directories "$current"
        case :files
            __fish_complete_path "$current"
    end
end

complete -c brig -f -a '(__brig_complete)'
