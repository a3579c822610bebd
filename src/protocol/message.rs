//! The messages. The host opens a stream for each request, and the guest serves them one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::supply::{Supplies, Supply};

/// The guest's answer to a request, or why it could not be done.
pub type Reply<T> = Result<T, String>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered with the ids of commits whose whole history the guest already has.
    Inventory,
    /// Answered with a [`Stock`](super::supply::Stock).
    Stock,
    /// Answered with what the guest knows of the files that the host has sent, for a [`Self::Recall`].
    Memory,
    /// Gives a new guest the memory of an earlier one. It keeps only the files that still match.
    Recall(String),
    /// Stores something for the checkouts to come. Its bytes follow the request.
    Supply(Supply),
    /// Offers a pack of what the guest lacks of this commit's history, ahead of a checkout. The
    /// pack follows the request. The guest may decline it, as its inventory then shows.
    History { commit: String },
    /// Checks out a run's branch. A pack follows the request. Answered with the folder to which
    /// earlier work was moved, if any was found.
    Prepare(Checkout),
    /// Answered with [`Event`]s. Each further frame on the stream is bytes for the process's
    /// standard input. Closing the stream's write half stops the process.
    Spawn(Launch),
    /// Commits the run's work. Answered with a [`Collected`] and then a pack, or with `None` if the
    /// clone is not this run's.
    Collect {
        run: String,
        /// The message for what the agent left uncommitted.
        message: String,
        /// Whether the files become one commit, in place of the agent's own commits.
        flatten: bool,
    },
    /// Answered, for each file of the output folder, with its path and size and then its bytes.
    /// `None` ends the list.
    Output,
    /// Answered as [`Self::Output`] is, with the files of a CLI's folder of sessions.
    Session { folder: String },
    /// Trims what outlasts runs to the disk limit. Answered with the kept folders that were
    /// removed. Only the `settled` ones may be.
    MakeRoom { settled: Vec<SettledFolder> },
    /// Clears the workspace. Answered with the folder to which the whole clone was moved with
    /// `keep`, or else its ignored files.
    Finish { keep: bool },
}

/// The clone that a run starts with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkout {
    /// The run's name, which a kept folder is named after.
    pub run: String,
    pub agent: String,
    pub trunk_name: String,
    /// The commit that trunk is at.
    pub trunk: String,
    pub branch: String,
    /// The commit that the branch starts at.
    pub start: String,
    /// It is for checks or for reading, so nothing that is done in it is work to keep.
    #[serde(default)]
    pub is_scratch: bool,
    /// The name and email of the person who will work in it.
    pub author: Option<[String; 2]>,
    /// `None` if every file is to be checked out.
    pub sparse: Option<SparseCheckout>,
    #[serde(default)]
    pub supplies: Supplies,
}

/// What a checkout omits. A guest whose git is too old for that checks out everything.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SparseCheckout {
    /// Each folder holds only regular files. With it is the number of those that are not given.
    pub omitted_folders: BTreeMap<String, usize>,
    /// Every folder that is beside an omitted one, or beside a folder above an omitted one.
    pub included_folders: BTreeSet<String>,
    /// The files of the omitted folders that the run has all the same, by their paths in the repo.
    pub given_files: BTreeMap<String, File>,
}

/// A process to start in the clone.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Folders that outlast runs, each with the names in it that are kept. All else in them is
    /// removed before the process starts.
    pub scrub: Vec<(String, Vec<String>)>,
    /// Files to write after that, by their absolute paths.
    pub files: BTreeMap<String, File>,
    pub stdin: String,
    /// Its standard input stays open after `stdin`, for what the host sends later.
    pub keeps_stdin_open: bool,
    pub step: Step,
}

/// The part that a process plays in its run. It decides which processes end with it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// If it succeeds, what it has started lives on.
    Setup,
    /// What it has started ends with it, and what the setup started lives on.
    Check,
    /// Every process ends with it.
    #[default]
    Last,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct File {
    pub base64: String,
    pub is_executable: bool,
}

impl<T: AsRef<[u8]>> From<T> for File {
    fn from(bytes: T) -> Self {
        Self {
            base64: BASE64_STANDARD.encode(bytes),
            is_executable: false,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The process has printed something. The next frame holds the bytes.
    Output(Channel),
    /// The container hit this limit while the process ran.
    Starved(Shortage),
    /// The process has ended, and so has all that its [`Step`] ends with it.
    Ended(Reply<Exit>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shortage {
    Memory,
    Pids,
    /// The run has written more than its limit.
    Disk,
    /// The run is using up the last of a file system.
    FreeSpace,
}

impl Shortage {
    /// The kernel enforces the other limits, and a process may recover from hitting them.
    pub fn stops_the_run(self) -> bool {
        matches!(self, Self::Disk | Self::FreeSpace)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// The exit code that a shell would report.
    pub fn shell_code(self) -> u8 {
        let code = match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        };
        u8::try_from(code).unwrap_or(1)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Collected {
    pub head: String,
    /// What the run made that `head` does not hold.
    pub leftovers: Vec<Leftover>,
    /// How many leftovers are not listed, because of [`MAX_LEFTOVERS_OF_A_KIND`].
    pub unnamed: usize,
}

/// A kept folder that nobody has to decide about any more.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SettledFolder {
    pub path: String,
    /// Its clone may have commits, stashes or tags that are nowhere else.
    pub has_commits: bool,
}

pub const MAX_LEFTOVERS_OF_A_KIND: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "host", derive(schemars::JsonSchema))]
pub struct Leftover {
    pub kind: LeftoverKind,
    /// A path, or a name that git knows.
    pub name: String,
}

/// The ledger stores these words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "host", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LeftoverKind {
    /// All of the run's work, which could not be imported.
    AllWork,
    /// It was kept, and the daemon died before it had recorded what it was.
    Unlisted,
    /// On another branch, or on none.
    Commits,
    Stash,
    Tag,
    /// The branch has their files as one commit.
    RewrittenCommits,
    NestedRepo,
    /// Git would not store it.
    RefusedFile,
    /// It was left out with files that git would not store, which were too many to tell apart from
    /// it.
    UntriedFile,
    /// It is in a submodule's folder, of which a branch holds nothing.
    SubmoduleFile,
    /// A submodule with commits, stashes or tags of the run's own.
    SubmoduleCommits,
    /// New content for a file in Git LFS.
    LfsFile,
    /// It is in a worktree that the agent added, and git did not commit it.
    WorktreeFile,
    /// It was left out because the run had passed its disk.
    LargeFile,
    /// The output folder, which could not all be fetched.
    Output,
    OutputLink,
    /// A folder whose omitted files were put back. The agent may have meant to delete them.
    UndoneDeletion,
    /// An omitted file that the agent wrote. The branch has its old text, and then the agent's.
    BlindWrite,
    Ignored,
    /// A named pipe or a socket.
    SpecialFile,
    /// An ignored folder that a tool filled.
    Cache,
}

/// What a target's container reads from its stdin, as one frame. It holds secrets, so it has no
/// `Debug`.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub env: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, String>,
    pub steps: Vec<Block>,
    pub rollback: Vec<Block>,
    /// The rollback runs from the files in [`super::OTHER_FILES_DIR`], in place of the steps' own.
    pub rolls_back_to_other_files: bool,
    pub timeout: Duration,
    /// It runs after the steps, and again after a rollback.
    pub health_check: Option<HealthCheck>,
    /// The steps only look, and are stopped if they print more than a person would read.
    pub is_probe: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HealthCheck {
    pub block: Block,
    /// For all of its tries together.
    pub timeout: Duration,
    pub pause: Duration,
}

impl Block {
    pub fn shell_line(line: &str) -> Self {
        Self {
            language: Language::Sh,
            code: format!("{}\n", line.trim_end()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "host", derive(schemars::JsonSchema))]
pub struct Block {
    pub language: Language,
    pub code: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "host", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Sh,
    Bash,
    Python,
}

impl Language {
    /// Returns the name that a Markdown fence has for it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Sh => "sh",
            Self::Bash => "bash",
            Self::Python => "python",
        }
    }

    /// The command that runs a file of this language. A shell stops at its first failing command.
    pub fn interpreter(self) -> &'static [&'static str] {
        match self {
            Self::Sh => &["sh", "-e"],
            Self::Bash => &["bash", "-e", "-o", "pipefail"],
            Self::Python => &["python3", "-u"],
        }
    }
}
