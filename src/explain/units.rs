//! Numbers for people.

/// Three digits and a decimal prefix, such as `1.07 GFLOP`.
pub(crate) fn scaled(number: f64, unit: &str) -> String {
    with_prefix(number, unit, &["", "k", "M", "G", "T", "P", "E"])
}

/// Such as `12.3 ms`.
#[cfg(feature = "cli")]
pub(crate) fn duration(seconds: f64) -> String {
    with_prefix(seconds * 1e9, "s", &["n", "µ", "m", ""])
}

/// Such as `1 step` or `2 steps`.
pub(super) fn counted((count, noun): (usize, &str)) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Numbers with the first prefix are whole.
fn with_prefix(number: f64, unit: &str, prefixes: &[&str]) -> String {
    let (mut number, mut power) = (number, 0);
    while number >= 999.5 && power + 1 < prefixes.len() {
        (number, power) = (number / 1000.0, power + 1);
    }
    let decimals = if power == 0 { 0 } else { usize::from(number < 9.995) + usize::from(number < 99.95) };
    format!("{number:.decimals$} {}{unit}", prefixes[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits_even_where_they_round_up() {
        let texts = [0.0, 999.0, 1000.0, 9_996.0, 123_456.0, 999_600.0, 5e21].map(|bytes| scaled(bytes, "B"));
        assert_eq!(texts, ["0 B", "999 B", "1.00 kB", "10.0 kB", "123 kB", "1.00 MB", "5000 EB"]);
    }
}
