//! What must hold of the targets' stages and commands.

use super::{Config, Promote, Target};
use crate::model::names::Name;

impl Config {
    pub(super) fn check_target(&self, name: &Name, target: &Target) -> Result<(), String> {
        for stage in target.after.iter() {
            if !self.targets.contains_key(stage) {
                return Err(format!(
                    "`after` names {stage}, which is not under `targets`"
                ));
            }
        }
        if self.stages_before(name).contains(&name) {
            return Err("its `after` leads back to itself, so nothing could ever run".into());
        }
        if target.promote == Promote::Manual {
            let mut stages = target.after.iter().map(|stage| &self.targets[stage]);
            if target.on_change.is_none() || !stages.any(|stage| stage.on_change.is_some()) {
                return Err(
                    "`promote: manual` needs an `on_change`, here and in a stage under `after`"
                        .into(),
                );
            }
        }
        let lines = [
            ("verify", target.verify.as_ref().map(|verify| &verify.run)),
            (
                "preview",
                target.preview.as_ref().map(|preview| &preview.run),
            ),
            ("drift", target.drift.as_ref().map(|drift| &drift.run)),
        ];
        for (key, line) in lines {
            if line.is_some_and(|line| line.trim().is_empty()) {
                return Err(format!("`{key}` has no command, so it could never fail"));
            }
        }
        let for_drift = target.drift.iter().flat_map(|drift| &drift.diagnose);
        for agent in target.diagnose.iter().chain(for_drift) {
            if self.agent(agent).is_none() {
                return Err(format!(
                    "`diagnose` names {agent}, which is not under `agents`"
                ));
            }
        }
        Ok(())
    }

    /// The targets that this one comes after, directly or through others.
    pub fn stages_before(&self, name: &Name) -> Vec<&Name> {
        let after = |name: &Name| {
            self.targets
                .get(name)
                .map_or(&[][..], |target| &target.after)
        };
        let mut stages = Vec::new();
        let mut unvisited: Vec<&Name> = after(name).iter().collect();
        while let Some(stage) = unvisited.pop() {
            if !stages.contains(&stage) {
                stages.push(stage);
                unvisited.extend(after(stage));
            }
        }
        stages
    }
}
