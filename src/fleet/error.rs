//! A fleet's errors, and their translation from those of the `redis` crate.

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
    /// A URL, a certificate, the lease or a limit is not valid, or no primary has that name.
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
        let text = describe(error);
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

    pub(super) fn with_limit_name(self, name: &str) -> Self {
        Self::new(self.kind, format_args!("limit {name:?}: {self}"))
    }
}

/// The text of `error`, without the parts that a user must not or need not see.
fn describe(error: &RedisError) -> String {
    let mut text = match (error.code(), error.detail()) {
        (Some("INCOMPATIBLE"), Some(detail)) => detail.to_owned(),
        (Some("WRONGTYPE"), _) => "the key holds a value of another type".to_owned(),
        (Some(code), Some(detail)) => format!("{code} {detail}"),
        _ => error.to_string(),
    };
    let mut cut_from = |marker: &str| text.truncate(text.find(marker).unwrap_or(text.len()));
    // A server that doesn't know a command repeats its arguments, and `HELLO` has the password.
    cut_from(", with args beginning with");
    // An error in a script ends with the script's hash and a line number.
    cut_from(&format!(" script: {}", SCRIPT.get_hash()));
    text
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for FleetError {}
