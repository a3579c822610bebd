//! The build that gives a dev container its user and variables, and runs its create commands.

use std::collections::BTreeMap;

use anyhow::Result;

use super::context::Context;
use super::{Additions, RETRIED_SCRIPT_ARG, Stage, escape, features, user_of};
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::devcontainer::{Command, Settings, is_plain_name, quote};
use crate::protocol::REPO_DIR;
use crate::protocol::devcontainer::{AFTER_DIR, BEFORE_DIR, DEFERRED_FILE, DIR, Lifecycle, Script};
use crate::runtime::image::BaseImage;

const PREPARE_SCRIPT: &str = include_str!("prepare.sh");
const CREATE_SCRIPT: &str = include_str!("create.sh");

impl Additions {
    /// `image` has the features. Returns `None` if there is nothing to add to it.
    pub(in crate::runtime::image) fn commands_stage(
        &self,
        image: &BaseImage,
    ) -> Result<Option<Stage>> {
        let of_features = Settings {
            commands: features::commands_of(image)?,
            ..Settings::default()
        };
        let settings = self.settings_of(image);
        let settings = settings.merge(&of_features).merge(&self.settings);
        let user = settings.user().unwrap_or(user_of(image));
        let mut env = settings.env(&env_of(image));

        let needs_folders = !settings.commands.is_empty() || self.places.is_declared;
        // A container is given the plain variables when it is made.
        if !needs_folders && user == user_of(image) && env == self.settings.plain_env() {
            return Ok(None);
        }

        // A Compose file may give any text for these, and they are written into a Dockerfile.
        env.retain(|name, _| is_plain_name(name));
        // An image need not have an /etc/passwd that gives root its name.
        let user = if user == "root" { "0" } else { user };
        if !is_plain_name(user) {
            let user = text::line(user);
            refuse!(
                "the dev container's user is `{user}`, which cannot be a user",
                "give a name or a number that the image has, commit, and approve"
            );
        }

        let mut context = Context::default();
        let lifecycle = self.add_commands(&settings.commands, &mut context)?;
        let mut dockerfile = String::new();
        if needs_folders {
            context.add_file("scripts/prepare", self.prepare_script(user));
            // The image's own working folder may be the one that becomes a link.
            dockerfile += &format!("USER 0\nWORKDIR /\nCOPY scripts/ {DIR}/scripts/\n");
            dockerfile += &format!("RUN [\"/bin/sh\", \"{DIR}/scripts/prepare\"]\n");
        }
        for (name, value) in &env {
            // A Dockerfile cannot hold a line break.
            if !value.contains(['\n', '\r']) {
                dockerfile += &format!("ENV {name}=\"{}\"\n", escape(value));
            }
        }
        dockerfile += &format!("USER {user}\n");

        let mut files_id = "";
        if !lifecycle.create.is_empty() {
            files_id = &self.project.files.id;
            context.add_tar_file("before.tar", self.project.files.source.clone());
            context.add_file("scripts/create", self.create_script(&env));
            dockerfile += &create_steps(&lifecycle.create)?;
        }

        // The image counts by its id. Its name may change when nothing in it has.
        let inputs = [image.id.as_str(), files_id, dockerfile.as_str()].map(str::as_bytes);
        let id = text::digest(inputs.into_iter().chain(context.contents()));
        let dockerfile = format!("FROM {}\n{dockerfile}", image.name);
        Ok(Some(context.into_stage(id, dockerfile)))
    }

    /// Adds a script for each command, and the list of them that the guest reads.
    fn add_commands(&self, commands: &[Command], context: &mut Context) -> Result<Lifecycle> {
        let mut lifecycle = Lifecycle::default();
        for (number, command) in commands.iter().enumerate() {
            let path = format!("scripts/{number}");
            context.add_file(&path, self.command_script(command));
            let script = Script {
                name: command.name.clone(),
                path: format!("{DIR}/{path}"),
            };
            if command.hook.is_create() {
                lifecycle.create.push(script);
            } else {
                lifecycle.start.push(script);
            }
        }
        if !lifecycle.create.is_empty() {
            lifecycle.dependency_files = self.project.dependency_files.clone();
        }
        if !commands.is_empty() {
            context.add_file("scripts/lifecycle.json", serde_json::to_vec(&lifecycle)?);
        }
        Ok(lifecycle)
    }

    fn command_script(&self, command: &Command) -> String {
        let announcement = format!("{}: {}", command.name, command.lines.join(" & "));
        format!(
            "printf '%s\\n' {}\ncd {} || exit\n{}",
            quote(&text::line(&announcement)),
            quote(&self.places.working_folder()),
            command.script(),
        )
    }

    fn prepare_script(&self, user: &str) -> String {
        let variables = assignments(&[
            ("user", user),
            ("link", self.places.link().unwrap_or_default()),
            ("link_target", &self.places.link_target()),
            ("is_mounted", &self.places.is_mounted.to_string()),
            ("repo", REPO_DIR),
            ("result", &format!("{DIR}/result")),
        ]);
        variables + PREPARE_SCRIPT
    }

    fn create_script(&self, env: &BTreeMap<String, String>) -> String {
        let mut script = assignments(&[
            ("repo", REPO_DIR),
            ("before", BEFORE_DIR),
            ("after", AFTER_DIR),
            ("deferred", DEFERRED_FILE),
            ("has_services", &self.has_services.to_string()),
        ]);
        for (name, value) in env {
            if value.contains(['\n', '\r']) {
                script += &format!("export {name}={}\n", quote(value));
            }
        }
        script + CREATE_SCRIPT
    }
}

fn create_steps(scripts: &[Script]) -> Result<String> {
    let mut argv = vec!["/bin/sh".to_owned(), format!("{DIR}/scripts/create")];
    argv.extend(scripts.iter().map(|script| script.path.clone()));
    let argv = serde_json::to_string(&argv)?;
    Ok(format!(
        "ADD before.tar {BEFORE_DIR}/\nARG {RETRIED_SCRIPT_ARG}\nRUN {argv}\n"
    ))
}

fn assignments(variables: &[(&str, &str)]) -> String {
    let mut lines = String::new();
    for (name, value) in variables {
        lines += &format!("{name}={}\n", quote(value));
    }
    lines
}

fn env_of(image: &BaseImage) -> BTreeMap<String, String> {
    let pairs = image.env.iter().filter_map(|line| line.split_once('='));
    let to_owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    pairs.map(to_owned).collect()
}
