//! Turns one raw value into its type. Each error says what would be right.

use std::{collections::BTreeMap, time::Duration};

use config::{Value, ValueKind};

use super::{Mistakes, SETTINGS};
use crate::{listener::Address, protocol::MAX_EPOCH_FLOOR, text};

/// The merged settings, and what has been found wrong with them so far.
pub(super) struct Values {
    pub given: BTreeMap<String, Value>,
    pub mistakes: Mistakes,
}

impl Values {
    pub fn has(&self, key: &str) -> bool {
        self.given.contains_key(key)
    }

    /// The given value or the default. `None` if there is neither, or after noting a mistake.
    pub fn get<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let setting = SETTINGS.iter().find(|setting| setting.key == key).expect("a listed setting");
        let is_text = matches!(setting.value, "NAME" | "TEXT" | "FILE" | "DIRECTORY");
        let text = match self.given.get(key).map(|value| &value.kind) {
            None => Ok(Some(setting.default).filter(|default| !default.is_empty())?.to_owned()),
            Some(ValueKind::String(text)) => Ok(text.clone()),
            Some(ValueKind::Array(_) | ValueKind::Table(_)) => {
                Err("must be a single value".to_owned())
            }
            // The file's parser has already turned 007 into 7.
            Some(kind) if is_text => {
                Err(format!("was read as {kind}, not as text; put it in quotes"))
            }
            Some(ValueKind::Float(number)) => Ok(format!("{number:?}")),
            Some(kind) => Ok(kind.to_string()),
        };
        self.mistakes.check(key, text.and_then(|text| parse(text.trim())))
    }
}

pub fn name(text: &str) -> Result<String, String> {
    text::check_name(text).map(|()| text.to_owned())
}

pub fn path(text: &str) -> Result<std::path::PathBuf, String> {
    Ok(text.into())
}

pub fn number(text: &str) -> Result<i64, String> {
    text.parse()
        .ok()
        .filter(|number| *number >= 0)
        .ok_or(format!("\"{text}\" is not a whole number, zero or more"))
}

/// ZooKeeper reserves the largest.
pub fn id(text: &str) -> Result<i64, String> {
    number(text)
        .ok()
        .filter(|id| *id < i64::MAX)
        .ok_or(format!("\"{text}\" is not an id: a whole number, zero or more"))
}

pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    found.map(|(_, value)| *value).ok_or(format!("\"{text}\" is not one of {}", words.join(", ")))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    let choices = [
        ("true", true),
        ("false", false),
        ("yes", true),
        ("no", false),
        ("on", true),
        ("off", false),
    ];
    one_of(text, &choices)
        .or_else(|error| one_of(text, &[("1", true), ("0", false)]).map_err(|_| error))
}

pub fn duration(text: &str, range: std::ops::RangeInclusive<Duration>) -> Result<Duration, String> {
    if text != "0" && text.parse::<f64>().is_ok() {
        return Err(format!("\"{text}\" has no unit; write {text}ms or {text}s"));
    }
    let duration = humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| format!("\"{text}\" is not a duration, such as 500ms or 2s"))?;
    if range.contains(&duration) {
        Ok(duration)
    } else {
        let [least, most] = [*range.start(), *range.end()].map(humantime::format_duration);
        Err(format!("{text} is not between {least} and {most}"))
    }
}

pub fn address_or_off(text: &str) -> Result<Option<Address>, String> {
    if boolean(text) == Ok(false) && text != "0" { Ok(None) } else { text.parse().map(Some) }
}

pub fn epoch_floor(text: &str) -> Result<i64, String> {
    match number(text)? {
        floor @ ..=MAX_EPOCH_FLOOR => Ok(floor),
        _ => Err(format!("{text} is above the limit of {MAX_EPOCH_FLOOR}")),
    }
}
