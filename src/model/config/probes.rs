//! The commands that look at a target and change nothing: `verify`, `preview` and `drift`.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Target, minutes};
use crate::model::calendar::Schedule;
use crate::model::names::{Name, Variable};
use crate::model::settings::Mount;
use crate::model::values::{List, Span};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verify {
    /// The shell line. It has all that its target gives a plan. Required.
    pub run: String,
    /// How long it is tried for. Default: `30s`.
    #[serde(default = "seconds::<30>")]
    pub timeout: Span,
    /// The wait between tries. Default: `2s`.
    #[serde(default = "seconds::<2>")]
    pub every: Span,
    /// When it also runs by itself. Default: only after a plan or a deploy.
    pub schedule: Option<Schedule>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preview {
    /// The shell line. Any exit code but 0 is a failure. Required.
    pub run: String,
    /// As for a target. With one, each preview needs a signature. Default: `none`.
    pub network: Option<String>,
    /// As for a target. With any, each preview needs a signature.
    #[serde(default)]
    pub secrets: List<Variable>,
    /// Variables beside the target's `env`.
    #[serde(default)]
    pub env: BTreeMap<Variable, String>,
    /// As for a target, and always read-only.
    #[serde(default)]
    pub mounts: List<Mount>,
    /// How long it may take. Default: `5m`.
    #[serde(default = "minutes::<5>")]
    pub timeout: Span,
    /// Whether a failure goes back to the agent, as often as `review.rounds`. Default: `false`.
    #[serde(default)]
    pub send_back: bool,
    /// Whether its output then goes with it. Default: `false`.
    #[serde(default)]
    pub send_output: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drift {
    /// The shell line. It exits with 1 for a difference, and with 0 for none. Required.
    pub run: String,
    /// When it runs, beside after each change. Default: `hourly`.
    #[serde(default = "hourly")]
    pub schedule: Schedule,
    /// How long it may take. Default: `5m`.
    #[serde(default = "minutes::<5>")]
    pub timeout: Span,
    /// The agent that gets a task, with the difference. Default: none.
    pub diagnose: Option<Name>,
}

impl Preview {
    /// Tools run code from the files that they read, so it could be an agent's that has these.
    pub fn needs_signature(&self) -> bool {
        !self.secrets.is_empty() || self.network.as_ref().is_some_and(|name| name != "none")
    }

    /// The target as this command has it: with its image, and with none of its grants.
    pub fn sandbox(&self, target: &Target) -> Target {
        let mut sandbox = target.clone();
        sandbox.network.clone_from(&self.network);
        sandbox.secrets = self.secrets.clone();
        sandbox.env.extend(self.env.clone());
        sandbox.mounts = self.mounts.clone();
        sandbox.with_read_only_mounts()
    }
}

/// Lets a shell line stand for `{run: LINE}`.
pub(super) fn line_or_settings<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    value.deserialize_any(LineOrSettings(PhantomData))
}

struct LineOrSettings<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for LineOrSettings<T> {
    type Value = Option<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a shell line in quotes, or settings with one as `run`")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_str<E: de::Error>(self, line: &str) -> Result<Self::Value, E> {
        T::deserialize(MapDeserializer::new([("run", line)].into_iter())).map(Some)
    }

    fn visit_map<A: MapAccess<'de>>(self, settings: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(settings)).map(Some)
    }
}

fn seconds<const N: u64>() -> Span {
    Span(Duration::from_secs(N))
}

fn hourly() -> Schedule {
    "hourly".parse().expect("that is a schedule")
}
