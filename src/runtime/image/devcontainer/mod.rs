//! What a dev container adds to its image. That takes up to two builds, one on top of the other:
//! the first installs the features, and the second sets the variables and runs the create commands.
//!
//! They are apart so that a change to a lock file does not install the features again.

mod commands;
mod context;
mod download;
mod features;
mod registry;
mod resolve;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::BaseImage;
use crate::model::devcontainer::{FeatureId, FeatureManifest, FeatureRequest, Places, Settings};
use crate::model::names::RepoPath;
use crate::runtime::FileSource;

/// The label in which an image that was made for dev containers has settings of its own.
const METADATA_LABEL: &str = "devcontainer.metadata";
/// The argument of a build that names a create command's script which may not be put off.
pub(super) const RETRIED_SCRIPT_ARG: &str = "AGENTLAB_RETRIED_SCRIPT";

#[derive(Clone, PartialEq)]
pub struct Additions {
    pub features: Features,
    pub project: Project,
    pub settings: Settings,
    pub places: Places,
    /// A create command may need a service, and a build has none.
    pub has_services: bool,
}

#[derive(Clone, PartialEq)]
pub struct Features {
    pub requests: Vec<FeatureRequest>,
    pub preferred_order: Vec<FeatureId>,
    pub locked_digests: BTreeMap<FeatureId, String>,
    /// By folder.
    pub local: BTreeMap<RepoPath, LocalFeature>,
}

#[derive(Clone, PartialEq)]
pub struct LocalFeature {
    pub files: Files,
    pub manifest: FeatureManifest,
}

/// The files in which the create commands run.
#[derive(Clone, PartialEq)]
pub struct Project {
    /// Their id changes only with those that decide what the commands install.
    pub files: Files,
    pub dependency_files: Vec<String>,
}

/// Files that are read only if a build needs them.
#[derive(Clone)]
pub struct Files {
    pub id: String,
    pub source: Arc<dyn FileSource>,
}

impl PartialEq for Files {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// One of the two builds.
pub(super) struct Stage {
    /// A hash of all that decides the result.
    pub id: String,
    pub dockerfile: String,
    pub context: Arc<dyn FileSource>,
}

impl Additions {
    /// As with the reference CLI, a label that cannot be read counts as empty.
    fn settings_of(&self, image: &BaseImage) -> Settings {
        let label = image.labels.get(METADATA_LABEL);
        let parsed = label.and_then(|label| Settings::parse_label(label, &self.places).ok());
        parsed.unwrap_or_default()
    }

    /// Says what the image's own metadata asks for and does not get.
    pub fn ignored_in(&self, image: &BaseImage) -> Vec<String> {
        let Some(label) = image.labels.get(METADATA_LABEL) else {
            return Vec::new();
        };
        let settings = match Settings::parse_label(label, &self.places) {
            Ok(settings) => settings,
            Err(fault) => {
                let cause = fault.message;
                return vec![format!(
                    "the image's {METADATA_LABEL} label is ignored: {cause}"
                )];
            }
        };
        let mut remarks = Vec::new();
        for key in &settings.ignored {
            if let Some(warning) = key.value.warning() {
                remarks.push(format!("the image's metadata: `{}` {warning}", key.key));
            }
        }
        remarks
    }
}

/// The user whom an image's own Dockerfile ended with.
fn user_of(image: &BaseImage) -> &str {
    if image.user.is_empty() {
        "root"
    } else {
        &image.user
    }
}

/// Escapes a line of text for double quotes in a Dockerfile, so that `${NAME}` is still replaced.
fn escape_quotes(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"")
}

/// Escapes a line of text for double quotes in a Dockerfile, so that nothing in it is replaced.
fn escape(text: &str) -> String {
    escape_quotes(text).replace('$', r"\$")
}
