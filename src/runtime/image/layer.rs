//! agentlab's own layer, which adds the guest and a user to any base image.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use parking_lot::Mutex;

use crate::base::problem::refuse;
use crate::base::text;
use crate::model::config::User;
use crate::protocol::GUEST;

/// The guest's file name, beside this program and in the layer's build context.
pub(super) const GUEST_FILE_NAME: &str = "agentlab-guest";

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

pub(super) fn dockerfile(base_image: &str, user: User) -> String {
    let User { uid, gid } = user;
    format!(
        "FROM {base_image}\n\
         USER 0\n\
         COPY {GUEST_FILE_NAME} {GUEST}\n\
         RUN [\"{GUEST}\", \"install\", \"{uid}\", \"{gid}\"]\n\
         HEALTHCHECK NONE\n\
         USER {user}\n"
    )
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
