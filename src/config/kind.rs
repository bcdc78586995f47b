//! The types that a setting can have.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    /// A 32-bit number, with its minimum.
    Int(i32),
    /// A 64-bit number, with its minimum.
    Long(i64),
    Between(i32, i32),
    /// A number from 0 to 1.
    Ratio,
    Text,
    /// Text that is never shown.
    Password,
    List,
    OneOf(&'static [&'static str]),
    ListOf(&'static [&'static str]),
}

/// The items of a list with commas.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Kind {
    /// The value in its usual spelling, or `None` if it is not of this kind.
    pub(super) fn normalize(self, value: &str) -> Option<String> {
        let value = value.trim();
        let choose = |choices: &[&'static str], word: &str| {
            choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(word))
        };
        let number = |min: i64, max: i64| {
            value.parse().ok().filter(|number| (min..=max).contains(number)).map(|n: i64| n.to_string())
        };
        match self {
            Kind::Bool => choose(&["true", "false"], value).map(str::to_owned),
            Kind::Int(min) => number(min.into(), i32::MAX.into()),
            Kind::Long(min) => number(min, i64::MAX),
            Kind::Between(min, max) => number(min.into(), max.into()),
            Kind::Ratio => value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)).then(|| value.to_owned()),
            Kind::Text | Kind::Password => Some(value.to_owned()),
            Kind::List => Some(items(value).collect::<Vec<_>>().join(",")),
            Kind::OneOf(choices) => choose(choices, value).map(str::to_owned),
            Kind::ListOf(choices) => {
                Some(items(value).map(|item| choose(choices, item)).collect::<Option<Vec<_>>>()?.join(","))
            }
        }
    }

    pub(super) fn expectation(self) -> String {
        match self {
            Kind::Bool => "true or false".to_owned(),
            Kind::Int(min) => Kind::Between(min, i32::MAX).expectation(),
            Kind::Long(i64::MIN) => "a whole number".to_owned(),
            Kind::Long(min) => format!("a whole number, {min} or more"),
            Kind::Between(min, max) => format!("a whole number from {min} to {max}"),
            Kind::Ratio => "a number from 0 to 1".to_owned(),
            Kind::Text | Kind::Password => "text".to_owned(),
            Kind::List => "a list with commas".to_owned(),
            Kind::OneOf(choices) => format!("one of {}", items(&choices.join(",")).collect::<Vec<_>>().join(", ")),
            Kind::ListOf(choices) => format!("a list of {}", choices.join(", ")),
        }
    }
}
