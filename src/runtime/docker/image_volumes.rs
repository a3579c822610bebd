//! The folders that a workspace's image declares with `VOLUME`.
//!
//! An engine gives each a writable volume, even if the root is read-only. No run would clear that
//! or count it, so it is made read-only like the rest of the image.

use std::path::Path;

use anyhow::Result;
use bollard::models::HostConfig;

use super::hardening::READ_ONLY_SYSTEM_PATHS;
use super::{DockerEngine, Product, VOLUME_DIR};
use crate::protocol::{REPO_DIR, SCRATCH_DIR, USER_HOME};
use crate::runtime::WorkspaceContainer;

/// A run must be able to write under these, and what it writes there is counted.
const WRITABLE_FOLDERS: [&str; 5] = [REPO_DIR, USER_HOME, SCRATCH_DIR, "/tmp", "/dev/shm"];

pub(super) async fn close(
    engine: &DockerEngine,
    container: WorkspaceContainer<'_>,
    host_config: &mut HostConfig,
) -> Result<()> {
    let image = engine.client.inspect_image(container.image).await?;
    let mut folders = image.config.unwrap_or_default().volumes.unwrap_or_default();
    folders.retain(|folder| {
        let mut writable = WRITABLE_FOLDERS.into_iter().chain(container.link_to_clone);
        let path = Path::new(folder);
        path != Path::new(VOLUME_DIR) && !writable.any(|top| path.starts_with(top))
    });
    if folders.is_empty() {
        return Ok(());
    }
    // The container is replaced whenever its description differs.
    folders.sort();
    match engine.product {
        Product::Docker => {
            folders.extend(READ_ONLY_SYSTEM_PATHS.map(String::from));
            host_config.readonly_paths = Some(folders);
        }
        // Podman fills a folder in memory with what the image has there.
        Product::Podman => {
            let in_memory = host_config.tmpfs.get_or_insert_default();
            for folder in folders {
                in_memory.insert(folder, "ro,exec".into());
            }
        }
    }
    Ok(())
}
