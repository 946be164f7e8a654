//! Which elections a caller may ask about.

use tonic::Status;

use crate::{
    protocol::{Config, Name, covers},
    text::check_name,
};

#[derive(Clone, Debug)]
pub enum Scope {
    All,
    /// For each of these, the elections `NAME` and `NAME/...`.
    Only(Vec<Name>),
}

impl Scope {
    pub fn of(service: Name) -> Self {
        Self::Only(vec![service])
    }

    pub fn and(mut self, service: Name) -> Self {
        if let Self::Only(services) = &mut self {
            services.push(service);
        }
        self
    }

    pub fn covers(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(services) => services.iter().any(|service| covers(service, name)),
        }
    }

    /// Whether a list for this caller may have that election.
    pub fn shows(&self, config: &Config, name: &str) -> bool {
        self.covers(name) && config.may_use(name)
    }

    /// Any prefix may be asked for, since the list leaves out what the caller may not see.
    pub fn prefix(asked: &str) -> Result<Name, String> {
        match check_name(asked) {
            Err(problem) if !asked.is_empty() => Err(format!("the prefix {problem}")),
            _ => Ok(asked.into()),
        }
    }

    /// The election that a request means, if both the caller and this node may use it.
    pub fn resolve(&self, config: &Config, asked: &str) -> Result<Name, Status> {
        let name = if asked.is_empty() { config.election.clone() } else { asked.into() };
        check_name(&name).map_err(|problem| {
            Status::invalid_argument(format!("the election's name {problem}"))
        })?;
        if !self.covers(&name) {
            Err(Status::permission_denied(format!(
                "{name} needs a certificate that covers it, or the node's own `grpc` listener"
            )))
        } else if !config.may_use(&name) {
            Err(Status::permission_denied(format!("this node's certificate does not cover {name}")))
        } else {
            Ok(name)
        }
    }
}
