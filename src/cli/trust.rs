use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::terminal::{BOLD, DIM, YELLOW, confirm, heading, local_time, paint, say};
use crate::app::trust::{RemoteChoice, TrustPreview};
use crate::base::{clock, text};
use crate::daemon;
use crate::gate::signers::fingerprint;
use crate::gate::{Approved, CONTINUES};

/// Pin the commit where trust starts: on another machine, after trunk was rewritten, or after
/// losing a key
///
/// Nothing that was approved before this moment will run on this machine. If every key is lost,
/// list a new one in .agentlab/allowed_signers, commit that signed with the new key and with the
/// trailer `Continues: LAST_APPROVAL`, and name the commit here.
#[derive(clap::Args)]
pub struct Args {
    /// A commit on trunk that is signed by a key it lists itself [default: the present root, or
    /// the first such commit]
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

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let remote = match args.remote {
        Some(name) => RemoteChoice::Remote(name),
        None if args.no_remote => RemoteChoice::Local,
        None => RemoteChoice::Unchanged,
    };
    let root = args.commit.as_deref().or(global.root());
    let preview = TrustPreview::new(&global.folder, root, remote)?;
    print_preview(&preview);
    if preview.is_in_force {
        say!("\nThis machine already trusts it.");
    } else {
        let advice = "Compare the root with `agentlab verify` on a machine that you trust: \
                      whoever can push can make one.";
        say!("\n{}", paint(YELLOW, advice));
        if !args.yes {
            let question = "Let these signers run code on these targets from this machine?";
            confirm(question, "--yes")?;
        }
        preview.apply()?;
        say!(
            "Pinned. Approvals from now on run here; to run an earlier plan, use \
             `agentlab approve --trunk --rerun`."
        );
    }
    share_ledger(global, &preview)?;
    Ok(ExitCode::SUCCESS)
}

/// A daemon on another machine knows what has been done only from the remote's ledger.
fn share_ledger(global: &GlobalArgs, preview: &TrustPreview) -> Result<()> {
    if let Some(remote) = &preview.pin.remote
        && !preview.state_dir.daemon_is_running()
        && daemon::seed_remote(&mut global.open_offline()?, clock::now())?
    {
        say!(
            "{remote} had no ledger, so this machine's is pushed there, with the work in review. \
             A daemon on another machine starts with `agentlab up --take-over`."
        );
    }
    Ok(())
}

fn print_preview(preview: &TrustPreview) {
    let root = preview.chain.root();
    let trunk = text::line(&preview.pin.trunk);
    say!("Root {} of {trunk}", paint(BOLD, root.commit));
    say!(
        "signed {} by {} {}",
        local_time(root.at, "%Y-%m-%d"),
        text::line(&root.signer.principal),
        paint(DIM, fingerprint(&root.signer.key))
    );
    print_signers_and_targets(preview.chain.current());
    if let Some(last) = preview.forgotten {
        let warning = format!(
            "From this root, `audit`, `report` and the projects lose all that was approved up to \
             {short}. To keep that, make the root's commit with `--trailer '{CONTINUES}: {last}'`. \
             If the key was stolen, name your own last approval there.",
            short = last.short()
        );
        say!("\n{}", paint(YELLOW, warning));
    }
    if let Some(rival) = preview.rival_root {
        let warning = format!(
            "The later commit {rival} could be a root too, under a key that these approvals never \
             listed. If you made it to replace a lost key, name it in place of this one."
        );
        say!("\n{}", paint(YELLOW, warning));
    }
}

fn print_signers_and_targets(approval: &Approved) {
    let commit = approval.commit.short();
    heading(&format!("Signers, as of the approval {commit}"));
    for signer in &approval.signers.usable {
        say!(
            "  {}  {} {}",
            text::line(&signer.principal),
            signer.key.algorithm(),
            paint(DIM, fingerprint(&signer.key))
        );
    }
    if approval.config.targets.is_empty() {
        heading("No targets");
    } else {
        heading("Targets");
    }
    for (name, target) in &approval.config.targets {
        say!("  {name}  {}", paint(DIM, target.reach()));
    }
}
