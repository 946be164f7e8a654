//! Gathers the raw settings: flags over variables over the file.

use std::{collections::BTreeMap, path::Path};

use config::{File, FileFormat, Source, Value, ValueKind};
use yaml_rust2::{Event, parser::Parser};

use super::{Mistakes, SETTINGS};
use crate::{limits, text};

const PREFIX: &str = "ELECTD_";

/// What a start was given.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// By setting, in snake case.
    pub flags: BTreeMap<String, String>,
    /// The whole environment.
    pub variables: BTreeMap<String, String>,
}

fn is_setting(key: &str) -> bool {
    SETTINGS.iter().any(|setting| setting.key == key)
}

/// Variables that are meant for the client commands, or that Kubernetes injects for a Service whose
/// name starts with `electd`.
fn is_harmless(key: &str) -> bool {
    let words: Vec<_> = key.split('_').collect();
    matches!(key, "endpoint" | "epoch" | "shard" | "shards" | "leader_name" | "leader_address")
        || words.contains(&"port")
        || key.ends_with("service_host")
}

impl Sources {
    /// The value of each setting that has one, and warnings about variables that mean nothing.
    pub(super) fn merge(
        &self,
        mistakes: &mut Mistakes,
        warnings: &mut Vec<String>,
    ) -> BTreeMap<String, Value> {
        let mut given = BTreeMap::new();
        for (name, value) in &self.variables {
            let Some(key) = name.strip_prefix(PREFIX).map(str::to_lowercase) else { continue };
            if !is_setting(&key) && !is_harmless(&key) {
                warnings
                    .push(format!("{} is not a setting, and is ignored", text::printable(name)));
            } else if is_setting(&key) && !value.trim().is_empty() {
                given.insert(key, value.clone());
            }
        }
        given.extend(self.flags.clone());

        let path = given.get("config").filter(|path| !path.is_empty());
        let file = path.and_then(|path| {
            mistakes
                .check("config", read(Path::new(path)).map_err(|error| format!("{path}: {error}")))
        });
        let mut merged = BTreeMap::new();
        for (typed, value) in file.into_iter().flatten() {
            let key = typed.trim().to_lowercase().replace('-', "_");
            if !is_setting(&key) || key == "config" {
                mistakes.add(
                    &typed,
                    "is not a setting that a file can hold; `electd serve --help` lists them",
                );
            } else if merged.insert(key.clone(), value).is_some() {
                mistakes.add(&key, "stands twice in the file");
            }
        }
        merged.extend(given.into_iter().map(|(key, text)| (key, Value::from(text))));
        merged.retain(|_, value| match &value.kind {
            ValueKind::String(text) => !text.trim().is_empty(),
            kind => *kind != ValueKind::Nil,
        });
        merged
    }
}

fn read(path: &Path) -> Result<BTreeMap<String, Value>, String> {
    let format = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "toml" => FileFormat::Toml,
        Some(extension) if extension == "yaml" || extension == "yml" => FileFormat::Yaml,
        _ => return Err("the name must end in .toml, .yaml or .yml".to_owned()),
    };
    let content = text::read_file(path).map_err(|error| text::root_cause(&error))?;
    if format == FileFormat::Yaml {
        check_size(&content)?;
    }
    let table = File::from_str(&content, format).collect().map_err(|error| {
        // The parser draws the line and points into it.
        let message = error.to_string();
        let lines = message
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('|') && !line.contains(" | "));
        lines.collect::<Vec<_>>().join(": ")
    })?;
    Ok(table.into_iter().collect())
}

/// The YAML loader recurses for each level and copies for each alias, so a small file could use up
/// the stack or the memory. Its parser does neither.
fn check_size(yaml: &str) -> Result<(), String> {
    const DEPTH: usize = 8;
    let mut parser = Parser::new_from_str(yaml);
    // The bytes so far with every alias written out, and the share of each anchor in them.
    let (mut size, mut anchors, mut open) = (0, BTreeMap::new(), Vec::new());
    loop {
        let (event, place) = parser.next_token().map_err(|error| error.to_string())?;
        let before = size;
        size += size_of::<Value>();
        match event {
            Event::StreamEnd => return Ok(()),
            Event::Alias(anchor) => size += anchors.get(&anchor).unwrap_or(&0),
            Event::Scalar(text, _, anchor, _) => {
                size += text.len();
                anchors.insert(anchor, size - before);
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, before));
            }
            Event::SequenceEnd | Event::MappingEnd => {
                anchors.extend(open.pop().map(|(anchor, start)| (anchor, size - start)));
            }
            _ => {}
        }
        let problem = match () {
            () if open.len() > DEPTH => format!("is nested more than {DEPTH} deep"),
            () if size > limits::FILE => "holds too much once its aliases are written out".into(),
            () => continue,
        };
        return Err(format!("line {}: {problem}; a setting is one value, or a list", place.line()));
    }
}
