//! Finds and removes the images that are no longer needed.

use std::collections::HashSet;

use anyhow::Result;
use bollard::errors::Error;
use bollard::models::{ContainerSummary, ImageSummary};
use bollard::query_parameters::{
    ListContainersOptionsBuilder, ListImagesOptionsBuilder, RemoveImageOptions,
};
use jiff::Timestamp;

use super::LIBRARY;
use super::kits::{self, FAMILY_LABEL};
use crate::runtime::Runtime;
use crate::runtime::docker::{DockerEngine, unless_missing};
use crate::runtime::image::layer::PARENT_LABEL;

impl DockerEngine {
    pub(super) async fn unused_tags(&self, before: Timestamp) -> Result<Vec<String>> {
        let options = ListContainersOptionsBuilder::new().all(true).build();
        let containers = self.client.list_containers(Some(options)).await?;
        let mut used_ids = HashSet::new();
        for container in &containers {
            used_ids.extend(container.image_id.as_ref());
            used_ids.extend(label(container, PARENT_LABEL));
        }
        let mut images = self.own_images().await?;
        images.retain(|image| image.created < before.as_second() && !used_ids.contains(&image.id));

        let mut tags = self.own_tags(images);
        for container in &containers {
            if is_replaced_kit(container, &containers, before) {
                tags.extend(container.image.as_deref().map(short_tag));
            }
        }
        Ok(tags)
    }

    pub(super) async fn remove_tag(&self, tag: &str) -> Result<()> {
        if let Some(container) = kits::container_of(tag) {
            // The engine keeps the volume if a workspace has come to use it.
            self.remove_container(&container).await?;
        }
        let options = None::<RemoveImageOptions>;
        // The engine also answers "not found" after it has removed the tag, if another repo has just
        // removed the digest that the two tags shared.
        unless_missing(self.client.remove_image(tag, options, None).await)?;
        Ok(())
    }

    pub(super) async fn remove_own_tags(&self) -> Result<Vec<String>> {
        let mut in_use = Vec::new();
        for tag in self.own_tags(self.own_images().await?) {
            // The untagged layers stay, so the next build of the same Dockerfile takes seconds.
            let options = RemoveImageOptions {
                noprune: true,
                ..Default::default()
            };
            match self.client.remove_image(&tag, Some(options), None).await {
                // Repos with the same Dockerfile share an image, so the container may be another's.
                Err(Error::DockerResponseServerError {
                    status_code: 409, ..
                }) => in_use.push(tag),
                other => drop(unless_missing(other)?),
            }
        }
        Ok(in_use)
    }

    async fn own_images(&self) -> Result<Vec<ImageSummary>> {
        let names = vec![self.resource_name(""), self.resource_name("-base")];
        let filters = [("reference", names)].into();
        let options = ListImagesOptionsBuilder::new().filters(&filters).build();
        Ok(self.client.list_images(Some(options)).await?)
    }

    /// This repo's tags of these images, with layers before bases.
    fn own_tags(&self, images: Vec<ImageSummary>) -> Vec<String> {
        let prefix = self.resource_name("");
        let mut tags: Vec<String> = images
            .into_iter()
            .flat_map(|image| image.repo_tags)
            .map(|tag| short_tag(&tag))
            .filter(|tag| tag.starts_with(&prefix))
            .collect();
        tags.sort_by_key(|tag| tag.contains("-base:"));
        tags
    }
}

/// Podman lists each tag in full.
fn short_tag(tag: &str) -> String {
    tag.strip_prefix(LIBRARY).unwrap_or(tag).into()
}

/// Whether this is the container of a kit that nothing mounts, and of which another version was
/// installed after it and before that time.
fn is_replaced_kit(kit: &ContainerSummary, all: &[ContainerSummary], before: Timestamp) -> bool {
    let Some(family) = label(kit, FAMILY_LABEL) else {
        return false;
    };
    let is_replacement = |other: &ContainerSummary| {
        label(other, FAMILY_LABEL) == Some(family)
            && other.created > kit.created
            && other.created < Some(before.as_second())
    };
    let is_user =
        |other: &ContainerSummary| other.id != kit.id && !volumes(other).is_disjoint(&volumes(kit));
    all.iter().any(is_replacement) && !all.iter().any(is_user)
}

fn label<'a>(container: &'a ContainerSummary, name: &str) -> Option<&'a String> {
    container.labels.as_ref()?.get(name)
}

fn volumes(container: &ContainerSummary) -> HashSet<&String> {
    let mounts = container.mounts.iter().flatten();
    mounts.filter_map(|mount| mount.name.as_ref()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kit(family: &str, created: i64) -> ContainerSummary {
        let name = format!("{family}-{created}");
        let labels = json!({FAMILY_LABEL: family});
        let summary =
            json!({"Id": name, "Created": created, "Labels": labels, "Mounts": [{"Name": name}]});
        serde_json::from_value(summary).unwrap()
    }

    #[test]
    fn a_kit_is_swept_only_if_it_was_replaced_long_ago_and_nothing_mounts_it() {
        let cutoff = Timestamp::from_second(100).unwrap();
        let old = kit("codex", 10);
        let is_swept_beside = |others: &[ContainerSummary]| {
            let all = [std::slice::from_ref(&old), others].concat();
            is_replaced_kit(&old, &all, cutoff)
        };
        let workspace = ContainerSummary {
            mounts: old.mounts.clone(),
            ..Default::default()
        };

        assert!(is_swept_beside(&[kit("codex", 20)]));
        assert!(!is_swept_beside(&[kit("codex", 20), workspace]));
        assert!(!is_swept_beside(&[kit("codex", 200)]));
        assert!(!is_swept_beside(&[kit("gemini", 20)]));
    }
}
