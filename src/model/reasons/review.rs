//! What a reviewer should know before opening a task's work.

use std::fmt;

use super::DeniedHosts;
use crate::base::text;
use crate::model::names::Name;

#[derive(Debug, Clone)]
pub enum ReviewConcern {
    BrokenChecks(Vec<Name>),
    /// These checks fail without the work too.
    ChecksFailOnTrunk(Vec<Name>),
    WorkOffBranch,
    ChecksNotRun,
    Denied(DeniedHosts),
    PolicyFindings(usize),
    Conflicts(Vec<String>),
    /// The project's history has been rewritten under the work.
    BaseGone,
    /// The task repeats, and does not run again until this work is merged.
    SlotsSkipped,
}

impl fmt::Display for ReviewConcern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BrokenChecks(checks) => write!(f, "it fails {}", some_checks(checks)),
            Self::ChecksFailOnTrunk(checks) => {
                write!(f, "it fails {}, as trunk does too", some_checks(checks))
            }
            Self::WorkOffBranch => f.write_str("not all that it made is on the branch"),
            Self::ChecksNotRun => f.write_str("not all checks ran"),
            Self::Denied(hosts) => write!(f, "{hosts}"),
            Self::PolicyFindings(count) => f.write_str(&text::count(*count, "policy finding")),
            Self::Conflicts(paths) => {
                let paths = text::some_of(paths.iter().map(String::as_str));
                write!(f, "conflicts in {paths}")
            }
            Self::BaseGone => {
                f.write_str("its project no longer has the commit that it was built on")
            }
            Self::SlotsSkipped => f.write_str("its slots are skipped until this is merged"),
        }
    }
}

fn some_checks(checks: &[Name]) -> String {
    text::some_of(checks.iter().map(|name| &**name))
}
