//! The versions of the CLIs: those that the Dockerfile pins, and the latest that there are.

use std::fmt;

use anyhow::{Result, ensure};
use regex::Regex;

use super::DOCKERFILE;
use crate::agents::{AgentSpec, SPECS};
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::cli::{block_on, progress};
use crate::gate::Approved;
use crate::runtime::docker::DockerEngine;

/// What begins each answer among all that the build step prints.
const ANSWER_PREFIX: &str = "latest ";

pub struct WantedVersion<'a> {
    spec: &'static AgentSpec,
    pub version: &'a str,
}

pub struct PinChange {
    pub cli: &'static str,
    from: String,
    to: String,
}

impl<'a> WantedVersion<'a> {
    /// `argument` is such as `claude=1.2.3`.
    pub fn parse(argument: &'a str) -> Result<Self> {
        let version_syntax = Regex::new(r"^\d+\.\d+\.\d+[\w.+-]*$")?;
        if let Some((cli, version)) = argument.split_once('=')
            && let Some(spec) = SPECS.into_iter().find(|spec| spec.kind.word() == cli)
            && version_syntax.is_match(version)
        {
            return Ok(Self { spec, version });
        }
        refuse!(
            "`{argument}` is not a CLI and its version",
            "write claude=1.2.3, codex=1.2.3 or gemini=1.2.3"
        )
    }

    pub fn cli(&self) -> &'static str {
        self.spec.kind.word()
    }

    /// Writes this version into the Dockerfile. Returns `None` if it was there already.
    pub fn pin_in(&self, dockerfile: &mut String) -> Result<Option<PinChange>> {
        let cli = self.cli();
        let argument = self.spec.pin.build_argument;
        let pin_line = Regex::new(&format!(r#"(?m)^\s*ARG\s+{argument}="?([^\s"]+)"#))?;
        let Some(pinned) = pin_line.captures(dockerfile).and_then(|line| line.get(1)) else {
            refuse!(
                "{DOCKERFILE} has no line `ARG {argument}=VERSION`",
                "pin {cli} so, as the file that `init` writes does"
            );
        };
        if pinned.as_str() == self.version {
            return Ok(None);
        }
        let change = PinChange {
            cli,
            from: pinned.as_str().into(),
            to: self.version.into(),
        };
        dockerfile.replace_range(pinned.range(), self.version);
        Ok(Some(change))
    }
}

impl fmt::Display for PinChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} from {} to {}", self.cli, self.from, self.to)
    }
}

/// Returns the latest version of each CLI that the config uses, written as `claude=1.2.3`.
///
/// The image's own npm is asked, so that the answer is from the registry that the build will use.
pub fn latest_versions(control: &ControlRepo, approved: &Approved) -> Result<Vec<String>> {
    let mut queries = Vec::new();
    for spec in SPECS {
        let mut agents = approved.config.agents.values();
        if agents.any(|agent| agent.value.kind == spec.kind) {
            queries.push(format!(
                "version=$(npm view {} version) && echo \"{ANSWER_PREFIX}{}=$version\"",
                spec.pin.npm_package, spec.kind
            ));
        }
    }
    ensure!(!queries.is_empty(), "no agent runs a vendor's CLI");
    let script = format!(
        "export NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt && {}",
        queries.join(" && ")
    );
    let image = containers::image_spec(&control.repo, approved, None)?;
    let printed = block_on(async {
        let engine = DockerEngine::connect(&control.state_dir.repo_id).await?;
        engine
            .run_as_build_step(&image, &script, &progress::line)
            .await
    });
    let lines = match printed {
        Ok(lines) => lines,
        Err(error) => refuse!(
            "npm could not name the latest versions: {error}",
            "name them yourself, as `--upgrade claude=1.2.3`"
        ),
    };
    let answers = lines
        .iter()
        .filter_map(|line| line.strip_prefix(ANSWER_PREFIX));
    Ok(answers.map(String::from).collect())
}
