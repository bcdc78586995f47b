//! `ssl.principal.mapping.rules`: the user that a certificate's subject stands for.

use regex::{Regex, RegexBuilder};

#[derive(Clone, Debug)]
enum Rule {
    Default,
    Replace { pattern: Regex, replacement: String, case: Option<char> },
}

#[derive(Clone, Debug, Default)]
pub struct NamingRules(Vec<Rule>);

/// Takes the text up to the next slash that is not escaped.
fn part<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let mut is_escaped = false;
    let end = rest.find(|it| {
        let was_escaped = is_escaped;
        is_escaped = it == '\\' && !was_escaped;
        it == '/' && !was_escaped
    })?;
    Some(&std::mem::replace(rest, &rest[end + 1..])[..end])
}

/// Java ends a group's number at the first letter, and escapes with a backslash.
fn replacement(java: &str) -> String {
    let (mut ours, mut chars) = (String::new(), java.chars().peekable());
    while let Some(next) = chars.next() {
        match (next, chars.next_if(|it| next == '\\' || (next == '$' && it.is_ascii_digit()))) {
            ('$', Some(group)) => ours += &format!("${{{group}}}"),
            (_, Some('$')) => ours += "$$",
            (plain, escaped) => ours.push(escaped.unwrap_or(plain)),
        }
    }
    ours
}

impl NamingRules {
    pub(super) fn parse(mut rest: &str) -> Result<NamingRules, &'static str> {
        const EXPECTED: &str =
            "expected DEFAULT or RULE:pattern/replacement/, then L or U if wanted, with commas between";
        let mut rules = Vec::new();
        loop {
            rest = rest.trim_start_matches(|it: char| it == ',' || it.is_whitespace());
            if rest.is_empty() {
                return Ok(NamingRules(if rules.is_empty() { vec![Rule::Default] } else { rules }));
            }
            if let Some(after) = rest.strip_prefix("DEFAULT") {
                rules.push(Rule::Default);
                rest = after;
                continue;
            }
            rest = rest.strip_prefix("RULE:").ok_or(EXPECTED)?;
            let (pattern, java) = part(&mut rest).zip(part(&mut rest)).ok_or(EXPECTED)?;
            let case = rest.chars().next().filter(|it| ['L', 'U'].contains(it));
            rest = &rest[case.map_or(0, char::len_utf8)..];
            let pattern = RegexBuilder::new(&format!("^(?:{pattern})$")).build();
            let pattern = pattern.map_err(|_| "a pattern is invalid, or uses look-around or a back reference")?;
            rules.push(Rule::Replace { pattern, replacement: replacement(java), case });
        }
    }

    /// By the first rule that matches all of `subject`.
    pub fn user(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let Rule::Replace { pattern, replacement, case } = rule else { return Some(subject.to_owned()) };
            let mut user = String::new();
            pattern.captures(subject)?.expand(replacement, &mut user);
            Some(match case {
                Some('L') => user.to_lowercase(),
                Some(_) => user.to_uppercase(),
                None => user,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_names_the_user() {
        let rules =
            r"RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:CN=(\w+),OU=a\/b/$1_x\$/U,RULE:^.*[Cc][Nn]=([^,]*),O=E$/$1/L";
        let user = |rules: &str, subject| NamingRules::parse(rules).unwrap().user(subject);
        assert_eq!(user(rules, "CN=Web,OU=Services,O=E").as_deref(), Some("Web"));
        assert_eq!(user(rules, "CN=db,OU=a/b").as_deref(), Some("DB_X$"));
        assert_eq!(user(rules, "CN=\u{c9}mile,O=E").as_deref(), Some("\u{e9}mile"));
        assert_eq!(user(rules, "CN=db,OU=a/bc"), None);
        assert_eq!(user(&format!("{rules},DEFAULT"), "CN=other").as_deref(), Some("CN=other"));
        for bad in ["RULE:a/b", "RULE:(/b/", "rule:a/b/", "RULE:a/b/X"] {
            assert!(NamingRules::parse(bad).is_err(), "{bad}");
        }
    }
}
