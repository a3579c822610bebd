//! Sets a repo up: plans the files that it lacks, then commits, signs and pins them as the root.

mod files;
mod hooks;
mod root;
mod rules;
mod target;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

pub use self::files::Origin;
pub use self::hooks::{Hook, Installation};
use self::root::{ChooseSetting, SigningKey};
use self::rules::ExistingRules;
pub use self::target::InitTarget;
use super::signing_key::{self, Passphrase};
use crate::base::problem::problem;
use crate::model::config::Config;
use crate::model::layout::{CONFIG, ENTRYPOINT};
use crate::model::names::Sha;

/// All that `init` is about to do.
pub struct InitPlan {
    pub config: Config,
    pub key: SigningKey,
    pub rules: ExistingRules,
    pub files: BTreeMap<String, Origin>,
}

impl InitPlan {
    /// `uses_logins` matters only if the repo has no config yet.
    pub fn new(target: &InitTarget, key: Option<&Path>, uses_logins: bool) -> Result<Self> {
        let existing_config = target.read(CONFIG)?;
        let new_config = files::new_config(target, uses_logins);
        let config = Config::parse(existing_config.as_deref().unwrap_or(new_config.as_bytes()))
            .map_err(|fault| problem(fault.at(CONFIG), "mend it, or remove it to get a new one"))?;
        let key = root::choose_key(target, key)?;
        // An entrypoint that a person wrote is never changed.
        let rules = match target.read(ENTRYPOINT)? {
            Some(_) => ExistingRules::default(),
            None => ExistingRules::find(target)?,
        };
        Ok(Self {
            files: files::plan(target, &config, &new_config, &rules)?,
            config,
            key,
            rules,
        })
    }

    /// Returns the root commit. `passphrase` matters only if a key has to be made.
    pub fn apply(
        &self,
        target: InitTarget,
        passphrase: Passphrase,
        choose_setting: ChooseSetting<'_>,
    ) -> Result<Sha> {
        if self.key.is_new {
            signing_key::generate(Path::new(&self.key.name), passphrase)?;
        }
        root::commit(target, &self.files, &self.key.name, choose_setting)
    }
}
