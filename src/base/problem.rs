//! Errors that have a kind, and that give the fact and then the next move.
//!
//! Functions return `anyhow::Error`. A caller that must tell errors apart asks for
//! [`ErrorKind::of`]; it neither downcasts nor reads the message.

use std::fmt;

use crate::base::text;

/// What sort of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request was understood, but the rules or the present state do not allow it. An error
    /// that names no other kind has this one.
    Invalid,
    /// The request could not be parsed.
    Malformed,
    /// The caller has no valid credentials.
    Unauthenticated,
    /// The caller may not do this.
    Forbidden,
    NotFound,
    /// The thing exists, but does not offer this operation.
    Unsupported,
    /// Something has changed since the caller saw it, is in use, or exists already.
    Conflict,
    TooLarge,
    /// The caller took too long to send its request.
    TooSlow,
    /// The caller has used up an allowance, and must wait.
    RateLimited,
    /// Something that the operation needs is not ready.
    Unavailable,
    /// A file, the database or the repository could not be read or written.
    Internal,
}

impl ErrorKind {
    pub fn of(error: &anyhow::Error) -> Self {
        if let Some(problem) = error.downcast_ref::<Problem>() {
            return problem.kind;
        }
        let is_storage_error = error.is::<std::io::Error>()
            || error.is::<rusqlite::Error>()
            || error.is::<git2::Error>();
        if is_storage_error {
            Self::Internal
        } else {
            Self::Invalid
        }
    }

    /// Makes an error of this kind. `hint` says what the reader can do about `fact`.
    pub fn error(self, fact: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
        let problem = Problem {
            kind: self,
            fact: fact.into(),
            hint: Some(hint.into()),
        };
        problem.into()
    }

    /// Gives `error` this kind, and keeps its message and its hint.
    pub fn wrap(self, error: anyhow::Error) -> anyhow::Error {
        let problem = Problem {
            kind: self,
            fact: format!("{error:#}"),
            hint: hint(&error).map(str::to_owned),
        };
        problem.into()
    }
}

/// Why an operation failed, worded for a person.
#[derive(Debug)]
pub struct Problem {
    kind: ErrorKind,
    fact: String,
    hint: Option<String>,
}

impl Problem {
    /// Makes one with no hint. Pass it to `context` to give a lower-level error a kind.
    pub fn new(kind: ErrorKind, fact: impl Into<String>) -> Self {
        Self {
            kind,
            fact: fact.into(),
            hint: None,
        }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        let hint = Some(hint.into());
        Self { hint, ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.fact)
    }
}

impl std::error::Error for Problem {}

/// Makes an error of the kind [`ErrorKind::Invalid`].
pub fn problem(fact: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    ErrorKind::Invalid.error(fact, hint)
}

/// Returns from the function with a [`Problem`]: `refuse!(NotFound, "fact", "hint")`.
///
/// Both strings are format strings. The kind is `Invalid` if it is left out. After a kind, the hint
/// may be left out.
macro_rules! refuse {
    ($fact:literal, $hint:literal $(,)?) => {
        $crate::base::problem::refuse!(Invalid, $fact, $hint)
    };
    ($kind:ident, $fact:literal $(,)?) => {{
        let kind = $crate::base::problem::ErrorKind::$kind;
        return Err($crate::base::problem::Problem::new(kind, format!($fact)).into());
    }};
    ($kind:ident, $fact:literal, $hint:literal $(,)?) => {
        return Err($crate::base::problem::ErrorKind::$kind.error(format!($fact), format!($hint)))
    };
}
pub(crate) use refuse;

/// Returns what the reader can do about the error, if it says.
pub fn hint(error: &anyhow::Error) -> Option<&str> {
    error.downcast_ref::<Problem>()?.hint.as_deref()
}

/// Joins the fact and the hint, for a `reason` or a log.
pub fn one_line(error: &anyhow::Error) -> String {
    let fact = text::line(&format!("{error:#}"));
    match hint(error) {
        Some(hint) => format!("{fact}; {hint}"),
        None => fact,
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Context, Result, anyhow};

    use super::*;

    fn find(id: &str) -> Result<()> {
        refuse!(NotFound, "there is no task {id}", "list them")
    }

    #[test]
    fn context_hides_neither_the_kind_nor_the_hint() {
        let error = find("a").context("cannot show it").unwrap_err();
        assert_eq!(ErrorKind::of(&error), ErrorKind::NotFound);
        assert_eq!(
            one_line(&error),
            "cannot show it: there is no task a; list them"
        );
    }

    #[test]
    fn the_wording_does_not_choose_the_kind() {
        assert_eq!(ErrorKind::of(&anyhow!("not found")), ErrorKind::Invalid);
    }

    #[test]
    fn a_storage_error_is_internal_unless_it_is_given_a_kind() {
        let error = anyhow::Error::from(std::io::Error::other("broken pipe"));
        assert_eq!(ErrorKind::of(&error), ErrorKind::Internal);
        let error = error.context(Problem::new(ErrorKind::Unavailable, "it is gone"));
        assert_eq!(ErrorKind::of(&error), ErrorKind::Unavailable);
    }

    #[test]
    fn wrapping_changes_only_the_kind() {
        let error = ErrorKind::Conflict.wrap(find("a").unwrap_err());
        assert_eq!(ErrorKind::of(&error), ErrorKind::Conflict);
        assert_eq!(one_line(&error), "there is no task a; list them");
    }
}
