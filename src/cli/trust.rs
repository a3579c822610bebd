use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::terminal::{BOLD, DIM, YELLOW, confirm, heading, local_time, paint, say};
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::signers::fingerprint;
use crate::gate::{Approved, Chain};
use crate::git::Repo;
use crate::git::remote::Upstream;
use crate::model::layout::SIGNERS;
use crate::store::{Pin, StateDir};

/// Pin the commit where trust starts: on another machine, after trunk was rewritten, or after losing a key
///
/// Nothing that was approved before this moment will run on this machine. If every key is lost, list a new one
/// in .agentlab/allowed_signers, commit that signed with the new key, and name the commit here.
#[derive(clap::Args)]
pub struct Args {
    /// A commit on trunk that is signed by a key it lists itself [default: the present root, or the first such commit]
    commit: Option<String>,
    /// Make trunk this remote's branch, which commands then fetch and push by themselves
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// Make trunk the local branch again
    #[arg(long, conflicts_with = "remote")]
    no_remote: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut repo = Repo::open(&place.folder)?;
    let home = StateDir::of(&repo.name(), repo.git_dir())?;
    let database = home.database()?;
    let pin = database
        .as_ref()
        .map(|database| database.pin())
        .transpose()?
        .flatten();
    let trunk = pin
        .as_ref()
        .map(|pin| pin.trunk.clone())
        .filter(|name| repo.branch(name).is_some())
        .unwrap_or_else(|| repo.default_branch());
    let remote = args
        .remote
        .or(pin.as_ref().and_then(|pin| pin.remote.clone()))
        .filter(|_| !args.no_remote);
    if let Some(remote) = remote.clone() {
        if !repo.has_remote(&remote) {
            refuse!(
                "this repo has no remote `{remote}`",
                "add it with `git remote add {remote} URL`, and push {trunk} there"
            );
        }
        repo.upstream = Some(Upstream {
            remote,
            trunk: trunk.clone(),
            is_everything: true,
        });
        repo.fetch()?;
    }
    let Some(head) = repo.branch(&trunk) else {
        refuse!("{trunk} has no commits", "run `agentlab init`")
    };

    let root = match (args.commit.as_ref().or(place.root.as_ref()), &pin) {
        (Some(commit), _) => Some(repo.resolve(commit)?),
        (None, Some(pin)) if repo.contains(head, pin.root)? => Some(pin.root),
        (None, _) => Chain::first_root(&repo, head)?,
    };
    let Some(root) = root else {
        refuse!(
            "no commit on {trunk} is signed by a key in its own {SIGNERS}",
            "run `agentlab init`"
        )
    };
    let mut chain = Chain::new(&repo, root)?;
    if !chain.advance(&repo, head)? {
        let root = root.short();
        refuse!(
            "{root} is not on {trunk}",
            "choose a commit that is, or leave it out for the first that can be a root"
        );
    }

    say!("Root {} of {}", paint(BOLD, root), text::line(&trunk));
    let first = chain.root();
    say!(
        "signed {} by {} {}",
        local_time(first.at, "%Y-%m-%d"),
        text::line(&first.signer.principal),
        paint(DIM, fingerprint(&first.signer.key))
    );
    describe(chain.current());
    if let Some(rival) = chain.rival_root(&repo)? {
        let warning = format!(
            "The later commit {rival} could be a root too, under a key that these approvals never listed. \
             If you made it to replace a lost key, name it in place of this one."
        );
        say!("\n{}", paint(YELLOW, warning));
    }

    let journal = database
        .as_ref()
        .map(|database| database.journal(root))
        .transpose()?
        .flatten();
    let is_intact = journal.is_some_and(|journal| {
        [journal.start, journal.seen]
            .iter()
            .all(|approval| chain.position(*approval).is_some())
    });
    let is_same_root = pin.as_ref().is_some_and(|pin| pin.root == root);
    let wanted = Pin {
        root,
        trunk,
        remote,
    };
    if is_intact && pin.as_ref() == Some(&wanted) {
        say!("\nThis machine already trusts it.");
        return share_ledger(place, &wanted, &home);
    }
    say!(
        "\n{}",
        paint(
            YELLOW,
            "Compare the root with `agentlab verify` on a machine that you trust: whoever can push can make one."
        )
    );
    if !args.yes {
        confirm(
            "Let these signers run code on these targets from this machine?",
            "--yes",
        )?;
    }
    let database = home.create_database()?;
    if !(is_same_root && is_intact) {
        database.start_journal(root, chain.last().commit)?;
    }
    database.set_pin(&wanted)?;
    home.ring()?;
    say!(
        "Pinned. Approvals from now on run here; to run an earlier plan, use `agentlab approve --trunk --rerun`."
    );
    share_ledger(place, &wanted, &home)
}

/// A daemon on another machine knows what has been done only from the remote's ledger.
fn share_ledger(place: &GlobalArgs, pin: &Pin, home: &StateDir) -> Result<ExitCode> {
    if let Some(remote) = &pin.remote
        && !home.daemon_is_running()
        && crate::daemon::seed_remote(&mut place.open_offline()?, crate::base::clock::now())?
    {
        say!(
            "{remote} had no ledger, so this machine's is pushed there, with the work in review. A daemon on another \
             machine starts with `agentlab up --take-over`."
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(approval: &Approved) {
    heading(&format!(
        "Signers, as of the approval {}",
        approval.commit.short()
    ));
    for signer in &approval.signers.usable {
        say!(
            "  {}  {} {}",
            text::line(&signer.principal),
            signer.key.algorithm(),
            paint(DIM, fingerprint(&signer.key))
        );
    }
    heading(if approval.config.targets.is_empty() {
        "No targets"
    } else {
        "Targets"
    });
    for (name, target) in &approval.config.targets {
        say!("  {name}  {}", paint(DIM, target.reach()));
    }
}
