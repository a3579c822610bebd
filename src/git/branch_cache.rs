//! The tips of branches, read again only when the files that hold them have changed.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;

use super::Repo;
use crate::model::names::Sha;

/// A file this young could be replaced again within one tick of the file system's clock.
const MIN_AGE_SECONDS: i64 = 3;

/// By the full name of the ref.
#[derive(Default)]
pub struct BranchCache(HashMap<String, CachedTip>);

struct CachedTip {
    file: FileVersion,
    tip: Option<Sha>,
}

/// Git never edits a ref's file. It renames a new one over it, which changes these.
#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        })
    }
}

impl BranchCache {
    /// Gives the answer of [`Repo::branch`], usually for the price of one `stat`.
    pub fn tip(&mut self, repo: &Repo, branch: &str, now: Timestamp) -> Option<Sha> {
        let name = repo.branch_ref(branch);
        let file = FileVersion::of(&repo.git_dir.join(&name))
            .or_else(|| FileVersion::of(&repo.git_dir.join("packed-refs")));
        if let Some(cached) = self.0.get(&name)
            && file.as_ref() == Some(&cached.file)
        {
            return cached.tip;
        }
        let tip = repo.reference(&name);
        if let Some(file) = file
            && file.changed_seconds + MIN_AGE_SECONDS <= now.as_second()
        {
            self.0.insert(name, CachedTip { file, tip });
        }
        tip
    }

    pub fn forget(&mut self, repo: &Repo, branch: &str) {
        self.0.remove(&repo.branch_ref(branch));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::test_repo::TestRepo;

    #[test]
    fn a_cached_tip_follows_its_branch_whether_loose_or_packed() {
        let test_repo = TestRepo::empty();
        test_repo.run("save");
        let repo = test_repo.open();
        let mut cache = BranchCache::default();
        for script in [
            "git branch work",
            "save; git branch -f work",
            "git pack-refs --all",
            "save; git branch -f work",
            "git pack-refs --all",
            "git branch -qD work",
            "git branch work HEAD~2",
        ] {
            test_repo.run(script);
            let expected = test_repo.open().branch("work");
            assert_eq!(
                cache.tip(&repo, "work", Timestamp::MAX),
                expected,
                "{script}"
            );
            assert_eq!(
                cache.tip(&repo, "work", Timestamp::MAX),
                expected,
                "{script}"
            );
        }
    }
}
