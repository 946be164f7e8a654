//! Text from outside: made safe to print, and read from files.

use std::{
    error::Error,
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::limits;

/// Whether a character could start a new log line, drive a terminal or reorder what follows.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether `text` can be the name of a node or an election. The error follows the word "name".
pub fn check_name(text: &str) -> Result<(), String> {
    if text.is_empty() {
        Err("is empty".to_owned())
    } else if text.len() > limits::NAME {
        Err(format!("is longer than {} bytes", limits::NAME))
    } else if text.chars().any(is_unprintable) {
        Err(format!("\"{}\" holds a control character", printable(text)))
    } else {
        Ok(())
    }
}

/// `text` with each unprintable character written as an escape.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn limited(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limits::FILE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limits::FILE {
        return Err(io::Error::other(format!("is larger than {} KiB", limits::FILE / 1024)));
    }
    Ok(bytes)
}

/// A file of settings or certificates.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    limited(File::open(path)?)
}

/// The same in UTF-8, without its byte-order mark.
pub fn read_file(path: &Path) -> io::Result<String> {
    read(File::open(path)?)
}

/// The same from a pipe.
pub fn read(source: impl Read) -> io::Result<String> {
    Ok(io::read_to_string(&limited(source)?[..])?.trim_start_matches('\u{feff}').to_owned())
}

/// The innermost cause of an error, which is the one that tells a person what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root =
        std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    match root.downcast_ref::<io::Error>() {
        // "connection refused", not "Connection refused (os error 111)".
        Some(error) if error.raw_os_error().is_some() => {
            let text = error.to_string().to_lowercase();
            text.split(" (os error").next().unwrap_or_default().to_owned()
        }
        _ => printable(&root.to_string()),
    }
}
