//! Labels and names, by Kubernetes' rules. Their characters are all safe in a URL.

use std::{fmt, str::FromStr};

/// `key=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub(super) key: String,
    pub(super) value: String,
}

fn is_word(word: &str, is_edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = word.as_bytes();
    bytes.first().is_some_and(is_edge)
        && bytes.last().is_some_and(is_edge)
        && bytes.iter().all(|byte| is_edge(byte) || inner.contains(byte))
}

/// The name of a pod or a Secret, and the prefix of a key.
pub(super) fn is_subdomain(name: &str) -> bool {
    let is_edge = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, is_edge, b"-"))
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refusal =
            |why| format!("\"{text}\" is not a Kubernetes label, such as electd/leader=web: {why}");
        let (key, value) = text.split_once('=').ok_or_else(|| refusal("it has no ="))?;
        let (prefix, name) = key.split_once('/').map_or((None, key), |(a, b)| (Some(a), b));
        let is_name =
            |name: &str| name.len() <= 63 && is_word(name, u8::is_ascii_alphanumeric, b"-_.");
        if !prefix.is_none_or(is_subdomain) {
            Err(refusal("what is before the / must be a DNS name in lower case"))
        } else if !is_name(name) || !is_name(value) {
            Err(refusal(
                "a name or a value has 1 to 63 letters and digits, with - _ or . only between them",
            ))
        } else {
            Ok(Self { key: key.to_owned(), value: value.to_owned() })
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.key, self.value)
    }
}
