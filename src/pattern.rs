//! Clients' regular expressions, in RE2's syntax.

use std::borrow::Cow;

use regex::bytes::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// It must match a whole name. Its classes are ASCII, as RE2's are.
#[derive(Debug)]
pub struct Pattern(Regex);

/// RE2's `\Q...\E`, which Java's `Pattern.quote` writes.
fn unquote(pattern: &str) -> Cow<'_, str> {
    let (mut plain, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('\\') {
        plain += before;
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            (plain, rest) = (plain + &regex::escape(literal), after);
        } else {
            let (escaped, after) = after.split_at(after.ceil_char_boundary(1));
            (plain, rest) = (plain + "\\" + escaped, after);
        }
    }
    if plain.is_empty() { rest.into() } else { (plain + rest).into() }
}

impl Pattern {
    /// The error says why it is invalid.
    pub fn new(pattern: &str) -> Result<Pattern, String> {
        let build = |pattern: &str| RegexBuilder::new(pattern).unicode(false).size_limit(MAX_COMPILED_BYTES).build();
        // Alone first, or `a)(b` would pass.
        let pattern = unquote(pattern);
        let whole = build(&pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
        whole.map(Pattern).map_err(|error| error.to_string().lines().last().unwrap_or_default().to_owned())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_as_in_re2() {
        let cases = [
            ("orders.*", "orders-eu", true),
            ("orders", "orders-eu", false),
            ("a|b", "ab", false),
            ("(^a.*)|(^b$)", "b", true),
            (r"(?i)\w+-\d{2}", "Ab_c-12", true),
            (r"\Qa.b\E-.*", "a.b-1", true),
            (r"\Qa.b", "axb", false),
            (r"a\\Q?", "a", false),
        ];
        for (pattern, name, expected) in cases {
            assert_eq!(Pattern::new(pattern).unwrap().matches(name), expected, "{pattern}");
        }
        for bad in ["[", "a)(b", "(?=a)", "a\\", "((a{1000}){1000}){1000}"] {
            assert!(Pattern::new(bad).is_err(), "{bad}");
        }
    }
}
