//! Why a fleet could not be joined.

use std::error::Error;
use std::fmt;

use redis::{ErrorKind, RedisError};

use super::script::SCRIPT;
use crate::ConfigError;

/// Why a call of a [`Fleet`](crate::Fleet) failed. The message names the cause, and never shows a
/// password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetError {
    kind: FleetErrorKind,
    message: String,
}

/// What sort of [`FleetError`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FleetErrorKind {
    /// A URL, a certificate, the lease or a limit is not valid.
    Config,
    /// The store can't be reached, or can't serve now. Trying again may help.
    Unavailable,
    /// The store does not accept the password, or the user lacks a permission.
    Denied,
    /// The limit's key holds other data or another format version, or is in use with another lease.
    Incompatible,
}

impl FleetError {
    /// What sort of error it is.
    pub fn kind(&self) -> FleetErrorKind {
        self.kind
    }

    pub(super) fn new(kind: FleetErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(super) fn config(error: ConfigError) -> Self {
        Self::new(FleetErrorKind::Config, error)
    }

    /// An error in talking to the server at `address`.
    pub(super) fn from_store(address: impl fmt::Display, error: &RedisError) -> Self {
        let text = match (error.code(), error.detail()) {
            (Some("INCOMPATIBLE"), Some(detail)) => detail.to_owned(),
            (Some("WRONGTYPE"), _) => "the key holds a value of another type".to_owned(),
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        };
        // A server that doesn't know a command repeats its arguments, and those of `HELLO` have the
        // password. An error in a script ends with its place there.
        let text = [", with args beginning with", &format!(" script: {}", SCRIPT.get_hash())]
            .iter()
            .fold(&*text, |text, end| text.split(end).next().unwrap_or(text));
        let (kind, what) = match (error.code(), error.kind()) {
            (Some("INCOMPATIBLE" | "WRONGTYPE"), _) => {
                (FleetErrorKind::Incompatible, "has data that can't be used")
            }
            (Some("WRONGPASS" | "NOAUTH" | "NOPERM"), _) => {
                (FleetErrorKind::Denied, "denied access")
            }
            // Inside a script a denial has no code of its own, and its words vary with the version.
            _ if text.contains("ACL failure") || text.contains("can't run this command") => {
                (FleetErrorKind::Denied, "denied the script a command")
            }
            (_, ErrorKind::InvalidClientConfig) => (FleetErrorKind::Config, "can't be used"),
            _ => (FleetErrorKind::Unavailable, "is unavailable"),
        };
        Self::new(kind, format_args!("the store at {address} {what}: {text}"))
    }

    /// Says which limit it is about.
    pub(super) fn of_limit(self, name: &str) -> Self {
        Self::new(self.kind, format_args!("limit {name:?}: {self}"))
    }
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for FleetError {}
