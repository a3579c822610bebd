//! Errors that give the fact, then the next move.

#[derive(Debug)]
pub struct Problem {
    fact: String,
    hint: String,
}

pub fn problem(fact: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Problem {
        fact: fact.into(),
        hint: hint.into(),
    }
    .into()
}

/// Returns from the function with a [`Problem`]. Both strings are format strings.
macro_rules! refuse {
    ($fact:literal, $hint:literal $(,)?) => {
        return Err($crate::base::problem::problem(
            format!($fact),
            format!($hint),
        ))
    };
}
pub(crate) use refuse;

pub fn hint(error: &anyhow::Error) -> Option<&str> {
    error
        .downcast_ref::<Problem>()
        .map(|problem| problem.hint.as_str())
}

/// The fact and the hint together, for a `reason` or a log.
pub fn one_line(error: &anyhow::Error) -> String {
    let fact = crate::base::text::line(&format!("{error:#}"));
    hint(error).map_or(fact.clone(), |hint| format!("{fact}; {hint}"))
}

impl std::fmt::Display for Problem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.fact)
    }
}

impl std::error::Error for Problem {}
