//! Text on its way to the user.

/// Strips what a terminal would act on. The guest, images and files all supply text.
pub fn printable(text: &str) -> String {
    let lines = text.split('\n').map(|line| {
        let cells = line.split('\t').map(strip_ansi_escapes::strip_str);
        cells.collect::<Vec<_>>().join("\t").replace(|c: char| c.is_control() && c != '\t', "")
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A count with its noun, as in "1 file" or "2 files".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A size in binary units, as in "1.5 MiB".
pub fn size(bytes: u64) -> String {
    let step = (bytes.max(1).ilog2() / 10).min(4);
    match ["B", "KiB", "MiB", "GiB", "TiB"][step as usize] {
        "B" => format!("{bytes} B"),
        unit => format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * step)) as f64),
    }
}

/// The candidate that `typed` is most likely a typo for, if any is close enough.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let slips = (typed.trim_start_matches('-').len() / 3).clamp(1, 2);
    candidates
        .into_iter()
        .map(|candidate| {
            (strsim::damerau_levenshtein(&typed, &candidate.to_lowercase()), candidate)
        })
        .filter(|(distance, _)| *distance <= slips)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_go_and_layout_stays() {
        let hostile = "a\x1b[2J\x1b]52;c;eA==\x07\tb\r\n\u{9b}c\x1b]0;unclosed\nd";
        assert_eq!(super::printable(hostile), "a\tb\nc\nd");
    }
}
