//! Finds and builds the stages that a dev container adds to the project's image.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{BuildRequest, TAG_DIGITS};
use crate::runtime::Archive;
use crate::runtime::docker::DockerEngine;
use crate::runtime::image::devcontainer::{Additions, RETRIED_SCRIPT_ARG, Stage};
use crate::runtime::image::{BaseImage, ImageSpec, Progress};

/// As much of an image as the engine has.
#[derive(Default)]
pub(super) struct BuiltStages {
    /// Each is built on the one before it.
    pub images: Vec<BaseImage>,
    pub is_complete: bool,
}

impl DockerEngine {
    pub(super) async fn find_stages(&self, spec: &ImageSpec) -> Result<BuiltStages> {
        let mut built = BuiltStages::default();
        let Some(mut image) = self.inspect_image(&self.base_tag(&spec.base)).await? else {
            return Ok(built);
        };
        built.images.push(image.clone());
        if let Some(additions) = &spec.additions {
            if let Some(id) = additions.features_id(&image) {
                let Some(with_features) = self.inspect_image(&self.stage_tag(&id)).await? else {
                    return Ok(built);
                };
                image = with_features;
                built.images.push(image.clone());
            }
            if let Some(stage) = additions.commands_stage(&image)? {
                let Some(last) = self.inspect_image(&self.stage_tag(&stage.id)).await? else {
                    return Ok(built);
                };
                built.images.push(last);
            }
        }
        built.is_complete = true;
        Ok(built)
    }

    pub(super) async fn ensure_features(
        &self,
        additions: &Additions,
        base: BaseImage,
        progress: Progress<'_>,
    ) -> Result<BaseImage> {
        let Some(id) = additions.features_id(&base) else {
            return Ok(base);
        };
        let tag = self.stage_tag(&id);
        let _lock = self.build_locks.lock(&tag).await;
        if !self.has_image(&tag).await? {
            let stage = additions.features_stage(id, &base, progress).await?;
            let subject = "the image with the dev container's features";
            self.build_stage(stage, subject, BTreeMap::new(), progress)
                .await?;
        }
        self.require_image(&tag).await
    }

    pub(super) async fn ensure_commands(
        &self,
        additions: &Additions,
        image: BaseImage,
        progress: Progress<'_>,
    ) -> Result<BaseImage> {
        let Some(stage) = additions.commands_stage(&image)? else {
            return Ok(image);
        };
        let tag = self.stage_tag(&stage.id);
        let _lock = self.build_locks.lock(&tag).await;
        if !self.has_image(&tag).await? {
            for remark in additions.ignored_in(&image) {
                progress(&remark);
            }
            let subject = "the image with the dev container's user and commands";
            self.build_stage(stage, subject, BTreeMap::new(), progress)
                .await?;
        }
        self.require_image(&tag).await
    }

    /// The argument also keeps the builder from answering with the result that it has cached.
    pub(super) async fn rebuild_commands(
        &self,
        stage: Stage,
        script: &str,
        progress: Progress<'_>,
    ) -> Result<()> {
        let _lock = self.build_locks.lock(&self.stage_tag(&stage.id)).await;
        let args = BTreeMap::from([(RETRIED_SCRIPT_ARG.into(), script.into())]);
        let subject = "the image with the command that was put off";
        self.build_stage(stage, subject, args, progress).await
    }

    async fn build_stage(
        &self,
        stage: Stage,
        subject: &str,
        args: BTreeMap<String, String>,
        progress: Progress<'_>,
    ) -> Result<()> {
        progress(&format!("building {subject}"));
        let request = BuildRequest {
            tag: &self.stage_tag(&stage.id),
            dockerfile: stage.dockerfile.as_bytes(),
            context: Archive::of(stage.context, Archive::ROOT).await?,
            target: None,
            args,
            subject,
            fix: "`agentlab doctor --fix` shows the whole build; mend devcontainer.json, commit, \
                  and approve",
        };
        self.build(request, progress).await
    }

    fn stage_tag(&self, id: &str) -> String {
        self.resource_name(&format!("-base:{}", &id[..TAG_DIGITS]))
    }
}
