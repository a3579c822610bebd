//! Copies a login to a project's workspace for one run, and brings it back as the CLI renewed it.
//!
//! This runs in a container of its own, which has both home folders. Only the bytes of the
//! credential cross, so no session, setting or file attribute does. An agent has written in both
//! folders, so no link is followed.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::seal::sealed_folder;
use crate::files;
use crate::protocol::login::{BORROWER_HOME, KEEPER_HOME};
use crate::protocol::{LOGIN_HOME, USER_HOME};

/// Beside the keeper's login, this file names the workspace that has a copy. A sign-in or a run in
/// the keeper's own workspace removes it, and so an older copy never replaces a newer login.
const LOAN_FILE: &str = "lent-to";

/// Where one home folder has the login.
struct Place {
    home: PathBuf,
    login_home: PathBuf,
    credential: PathBuf,
}

/// `credential` is the path that a workspace has it at. If there is no login, nothing is lent.
pub fn lend(credential: &Path, borrower_name: &str) -> Result<()> {
    // The last run there may have renewed the login and been lost before it could give it back.
    take_back(credential, borrower_name)?;
    let keeper = Place::new(KEEPER_HOME, credential)?;
    let borrower = Place::new(BORROWER_HOME, credential)?;
    let Some(kept) = keeper.find_credential() else {
        return Ok(());
    };
    files::write(&keeper.loan_file(), borrower_name)?;
    replace(&borrower.credential, &kept)
}

/// Leaves the borrower with no login, and with nothing that its CLI wrote beside that.
pub fn take_back(credential: &Path, borrower_name: &str) -> Result<()> {
    let keeper = Place::new(KEEPER_HOME, credential)?;
    let borrower = Place::new(BORROWER_HOME, credential)?;
    if let Some(kept) = keeper.find_credential()
        && files::has_content(&keeper.loan_file(), borrower_name)
    {
        if let Some(borrowed) = borrower.find_credential() {
            replace(&kept, &borrowed)?;
        }
        files::remove(&keeper.loan_file())?;
    }
    files::remove(&borrower.login_home)
}

impl Place {
    fn new(home: &str, credential: &Path) -> Result<Self> {
        let home = PathBuf::from(home);
        files::make_writable(&home);
        Ok(Self {
            login_home: home.join(Path::new(LOGIN_HOME).strip_prefix(USER_HOME)?),
            credential: home.join(credential.strip_prefix(USER_HOME)?),
            home,
        })
    }

    fn loan_file(&self) -> PathBuf {
        self.login_home.join(LOAN_FILE)
    }

    /// A sealed one comes first, since the agent may have written at the usual path afterwards.
    fn find_credential(&self) -> Option<PathBuf> {
        let folder = self.credential.parent()?;
        let sealed = sealed_folder(folder).join(self.credential.file_name()?);
        let mut candidates = [sealed, self.credential.clone()].into_iter();
        let found = candidates.find(|path| self.open_way_to(path))?;
        let is_empty = found.metadata().ok()?.len() == 0;
        (!is_empty).then_some(found)
    }

    /// Undoes any `chmod` on the way. Returns whether that leads through folders to a plain file.
    fn open_way_to(&self, file: &Path) -> bool {
        let above = file.ancestors().skip(1);
        let folders: Vec<&Path> = above.take_while(|folder| *folder != self.home).collect();
        for folder in folders.into_iter().rev() {
            if !files::is_folder(folder) {
                return false;
            }
            files::make_writable(folder);
        }
        files::make_readable(file);
        files::is_plain_file(file)
    }
}

/// A crash leaves the whole of the old file or the whole of the new.
fn replace(target: &Path, source: &Path) -> Result<()> {
    let folder = target.parent().context("the login has no folder")?;
    fs::create_dir_all(folder)?;
    let draft = target.with_added_extension("new");
    files::remove(&draft)?;
    let mut options = OpenOptions::new();
    options.write(true).create_new(true).mode(0o600);
    let mut file = options.open(&draft)?;
    io::copy(&mut File::open(source)?, &mut file)?;
    file.sync_all()?;
    fs::rename(&draft, target)?;
    Ok(File::open(folder)?.sync_all()?)
}
