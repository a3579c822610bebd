//! What an approval says of projects: its `Lands:`, `Builds:` and `Deploys:` lines.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Serialize;

use super::trailers::{BUILDS, DEPLOYS, LANDS};
use crate::git::Commit;
use crate::model::names::{Name, Sha};

/// Lets one commit reach a project's remote.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Lands {
    pub project: Name,
    /// The first parent of `result`.
    pub base: Sha,
    pub result: Sha,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct ProjectCommit {
    pub project: Name,
    pub commit: Sha,
}

/// A line that is not in its form allows nothing, and is left out.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct ProjectLines {
    pub lands: Vec<Lands>,
    /// The commits whose dev containers and submodule URLs are in force from this approval on.
    pub builds: Vec<ProjectCommit>,
    /// The commits that this approval's plans run from, if they name a project.
    pub deploys: Vec<ProjectCommit>,
}

impl ProjectLines {
    pub(super) fn of(commit: &Commit) -> Self {
        Self {
            lands: parse_all(commit, LANDS),
            builds: parse_all(commit, BUILDS),
            deploys: parse_all(commit, DEPLOYS),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lands.is_empty() && self.builds.is_empty() && self.deploys.is_empty()
    }

    /// `None` unless exactly one line names the project.
    pub fn deployed(&self, project: &Name) -> Option<Sha> {
        let mut lines = self.deploys.iter().filter(|line| line.project == *project);
        match (lines.next(), lines.next()) {
            (Some(line), None) => Some(line.commit),
            _ => None,
        }
    }

    /// Each line as a trailer, without its line break.
    pub fn trailers(&self) -> Vec<String> {
        let mut trailers = Vec::new();
        for line in &self.lands {
            trailers.push(format!("{LANDS}: {line}"));
        }
        for line in &self.builds {
            trailers.push(format!("{BUILDS}: {line}"));
        }
        for line in &self.deploys {
            trailers.push(format!("{DEPLOYS}: {line}"));
        }
        trailers
    }

    /// Each line in words, with short ids.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for line in &self.lands {
            let result = line.result.short();
            let base = line.base.short();
            lines.push(format!("lands {result} in {}, on {base}", line.project));
        }
        for ProjectCommit { project, commit } in &self.builds {
            let commit = commit.short();
            lines.push(format!("builds {project}'s dev container as of {commit}"));
        }
        for ProjectCommit { project, commit } in &self.deploys {
            lines.push(format!("deploys {} of {project}", commit.short()));
        }
        lines
    }
}

pub(super) fn parse_all<T: FromStr>(commit: &Commit, key: &str) -> Vec<T> {
    let values = commit.trailers(key);
    values.iter().filter_map(|line| line.parse().ok()).collect()
}

impl FromStr for Lands {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let [project, base, result] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("it is not PROJECT BASE RESULT".into());
        };
        Ok(Self {
            project: project.parse()?,
            base: base.parse()?,
            result: result.parse()?,
        })
    }
}

impl fmt::Display for Lands {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} {}", self.project, self.base, self.result)
    }
}

impl FromStr for ProjectCommit {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let (project, commit) = line.split_once(' ').ok_or("it is not PROJECT COMMIT")?;
        Ok(Self {
            project: project.parse()?,
            commit: commit.trim().parse()?,
        })
    }
}

impl fmt::Display for ProjectCommit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.project, self.commit)
    }
}
