//! Whether a Dockerfile can be built from the commit.

use anyhow::Result;

use super::Inspector;
use super::context::BuildContext;
use crate::app::containers::compose::build_inputs;
use crate::app::containers::definition::Definition;
use crate::model::Fault;
use crate::model::compose::{self, Place};
use crate::model::devcontainer;
use crate::model::dockerfile::{Dockerfile, Input};
use crate::model::names::{RepoPath, Sha};

/// A build of either a definition or a Compose file.
struct Build<'a> {
    context_path: &'a RepoPath,
    context: Sha,
    dockerfile: &'a [u8],
    /// It is `None` for a Dockerfile that is written in a Compose file.
    dockerfile_path: Option<RepoPath>,
    target: Option<&'a str>,
    /// Where the target is named, or else the build.
    place: Place,
}

impl Inspector<'_> {
    pub(super) fn check_build_of_definition(
        &mut self,
        definition: &Definition,
        build: &devcontainer::Build,
    ) -> Result<()> {
        let files = match definition.build_files(self.repo, build)? {
            Ok(files) => files,
            Err(error) => {
                self.found.errors.push(error);
                return Ok(());
            }
        };
        let target = build.target.as_ref();
        self.check_build(&Build {
            context_path: &files.context_path,
            context: files.context,
            dockerfile: &self.repo.blob(files.dockerfile)?,
            dockerfile_path: definition.resolve(&build.dockerfile.value),
            target: target.map(|target| target.value.as_str()),
            place: Place {
                path: definition.path.clone(),
                line: target.unwrap_or(&build.dockerfile).line,
            },
        })
    }

    pub(super) fn check_build_of_service(&mut self, build: &compose::Build) -> Result<()> {
        let inputs = match build_inputs(self.repo, self.tree, build)? {
            Ok(inputs) => inputs,
            Err(error) => {
                self.found.errors.push(error.into());
                return Ok(());
            }
        };
        let dockerfile_path = match &build.dockerfile {
            compose::Dockerfile::Path(name) => format!("{}/{name}", build.context).parse().ok(),
            compose::Dockerfile::Inline(_) => None,
        };
        self.check_build(&Build {
            context_path: &build.context,
            context: inputs.context,
            dockerfile: &inputs.dockerfile,
            dockerfile_path,
            target: build.target.as_deref(),
            place: build.place.clone(),
        })
    }

    fn check_build(&mut self, build: &Build<'_>) -> Result<()> {
        let dockerfile = match Dockerfile::parse(build.dockerfile) {
            Ok(Some(dockerfile)) => dockerfile,
            Ok(None) => return Ok(()),
            Err(fault) => {
                self.refuse_dockerfile(build, fault);
                return Ok(());
            }
        };
        let Some(inputs) = dockerfile.inputs_of(build.target) else {
            let message = no_such_stage(build.target.unwrap_or_default(), &dockerfile);
            self.refuse(&build.place.path, Fault::new(build.place.line, message));
            return Ok(());
        };
        let context = BuildContext {
            repo: self.repo,
            config: self.config,
            folder: build.context_path,
            tree: build.context,
        };
        for Input { line, path } in inputs {
            if context.lacks(path)? {
                let message = not_in_context(path, build.context_path);
                self.refuse_dockerfile(build, Fault::new(*line, message));
            }
        }
        Ok(())
    }

    fn refuse_dockerfile(&mut self, build: &Build<'_>, fault: Fault) {
        if let Some(path) = &build.dockerfile_path {
            self.refuse(path, fault);
        } else {
            let message = format!(
                "line {} of `dockerfile_inline`: {}",
                fault.line, fault.message
            );
            self.refuse(&build.place.path, Fault::new(build.place.line, message));
        }
    }
}

fn no_such_stage(target: &str, dockerfile: &Dockerfile) -> String {
    let names = dockerfile.stage_names();
    let fix = if names.is_empty() {
        format!("remove it, or write `FROM IMAGE AS {target}`")
    } else {
        format!("name one of {}", names.join(", "))
    };
    format!("`build.target` is `{target}`, and the Dockerfile has no such stage; {fix}")
}

fn not_in_context(path: &str, context: &RepoPath) -> String {
    let folder = if context.is_empty() {
        "the top of the repo"
    } else {
        &**context
    };
    format!(
        "`{path}` is not in the build's context, which is {folder} as committed; commit it there, \
         or change `context`. No context has `.git` or a task folder"
    )
}
