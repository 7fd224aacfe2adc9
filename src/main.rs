fn main() -> std::process::ExitCode {
    brig::main()
}
