//! agentlab's own layer, which adds the guest and a user to any base image.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::json;

use super::{BaseImage, Cli};
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::config::User;
use crate::protocol::image::{FOLDERS_DIR, Lacks};
use crate::protocol::{GUEST, USER_HOME};

/// The guest's file name, beside this program and in the layer's build context.
pub(super) const GUEST_FILE_NAME: &str = "agentlab-guest";
/// Holds the image's [`Lacks`], as JSON.
const LACKS_LABEL: &str = "agentlab.lacks";
/// In an image with links to kits, holds the id of the image without them.
pub(super) const PARENT_LABEL: &str = "agentlab.parent";

/// The file that `AGENTLAB_GUEST` names, or else the one beside this program.
pub fn guest_program() -> Result<PathBuf> {
    let path = match std::env::var_os("AGENTLAB_GUEST") {
        Some(path) => path.into(),
        None => std::env::current_exe()?
            .canonicalize()?
            .with_file_name(GUEST_FILE_NAME),
    };
    if !is_linux_program(&path) {
        let path = path.display();
        refuse!(
            "{path} is missing, or is not a Linux program",
            "install a static Linux agentlab-guest there, or name one in AGENTLAB_GUEST"
        );
    }
    Ok(path)
}

fn is_linux_program(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x7fELF"
}

/// What the layer is built from, apart from the guest.
pub(super) struct Layer<'a> {
    pub base: &'a BaseImage,
    pub user: User,
}

impl Layer<'_> {
    /// The build fails, and the guest prints what the image lacks, unless that is just `lacks`.
    pub fn dockerfile(&self, lacks: Lacks) -> String {
        let base_id = &self.base.id;
        let user = self.user;
        let uid = user.uid.to_string();
        let gid = user.gid.to_string();
        let lacks = json!(lacks).to_string();
        let install = json!([GUEST, "install", uid, gid, lacks, self.base.user]);
        let quoted_lacks = json!(lacks);
        // The classic builder discards what `RUN` does in a `VOLUME`, and keeps what `COPY` does.
        let mut copy_folders = String::new();
        if self.has_volume_in_own_folders() {
            copy_folders = format!("FROM installed\nCOPY --from=installed {FOLDERS_DIR}/ /\n");
        }
        format!(
            "FROM {base_id} AS installed\n\
             USER 0\n\
             COPY {GUEST_FILE_NAME} {GUEST}\n\
             RUN {install}\n\
             {copy_folders}\
             LABEL {LACKS_LABEL}={quoted_lacks}\n\
             HEALTHCHECK NONE\n\
             USER {user}\n"
        )
    }

    fn has_volume_in_own_folders(&self) -> bool {
        let is_in_own = |volume: &String| {
            let path = Path::new(volume);
            path.starts_with("/workspace") || Path::new(USER_HOME).starts_with(path)
        };
        self.base.volumes.iter().any(is_in_own)
    }
}

/// A further layer, which puts the programs of the kits on the image's `PATH`.
pub(super) fn links_dockerfile(layer: &BaseImage, clis: &[Cli]) -> String {
    let mut command = vec![GUEST, "link-kits"];
    command.extend(clis.iter().map(|cli| cli.program));
    let command = json!(command);
    let BaseImage { id, user, .. } = layer;
    format!(
        "FROM {id}\n\
         USER 0\n\
         RUN {command}\n\
         LABEL {PARENT_LABEL}={id}\n\
         USER {user}\n"
    )
}

/// What the guest found missing when it was added to this image.
pub(super) fn lacks_of(layer: &BaseImage) -> Result<Lacks> {
    let name = &layer.name;
    let label = layer.labels.get(LACKS_LABEL);
    let label = label.with_context(|| format!("{name} does not have agentlab's layer"))?;
    Ok(serde_json::from_str(label)?)
}

/// A hash of all that the layer is built from.
pub(super) fn digest(dockerfile: &str) -> Result<String> {
    Ok(text::digest([dockerfile, &guest_digest()?]))
}

struct CachedDigest {
    inode: u64,
    modified: SystemTime,
    digest: String,
}

/// Each workspace and each job needs this, so the file is read again only once it is replaced.
fn guest_digest() -> Result<String> {
    static CACHE: Mutex<Option<CachedDigest>> = Mutex::new(None);

    let path = guest_program()?;
    let mut cache = CACHE.lock();
    let metadata = fs::metadata(&path)?;
    let inode = metadata.ino();
    let modified = metadata.modified()?;
    if let Some(cached) = &*cache
        && cached.inode == inode
        && cached.modified == modified
    {
        return Ok(cached.digest.clone());
    }
    let digest = text::digest([fs::read(path)?]);
    *cache = Some(CachedDigest {
        inode,
        modified,
        digest: digest.clone(),
    });
    Ok(digest)
}
