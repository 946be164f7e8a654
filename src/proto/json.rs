//! The fields whose JSON form is not their type's own.

use serde::{Serialize, Serializer};

use super::Role;

pub fn role<S: Serializer>(role: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    Role::try_from(*role).unwrap_or_default().word().serialize(serializer)
}

pub fn seconds<S: Serializer>(
    time: &Option<prost_types::Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    super::duration(*time).map(|time| time.as_secs_f64()).serialize(serializer)
}

pub fn time<S: Serializer>(
    time: &Option<prost_types::Timestamp>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}
