mod containers;
mod edges;
mod ledger;
mod prices;
mod upgrade;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use serde_json::json;

use super::terminal::{GREEN, RED, YELLOW, paint, say};
use super::{GlobalArgs, block_on, exit_code, json, keys};
use crate::app::board::Trunk;
use crate::app::briefing::{reading, skills};
use crate::app::control_repo::ControlRepo;
use crate::app::execute::check_secrets;
use crate::base::problem::{one_line, problem};
use crate::base::text;
use crate::model::layout::SIGNERS;
use crate::model::values::keywords;
use crate::runtime::{Engines, guest_program};
use crate::store::secrets::Secrets;

/// Check the pin, signing, keys, the forge, the engines, the image and the agents' CLIs
#[derive(clap::Args)]
pub struct Args {
    /// Mend a damaged ledger, build a missing image, and make missing or outdated workspaces again
    #[arg(long)]
    fix: bool,
    /// Also attack each workspace from inside, against a listener and files made for the purpose
    #[arg(long)]
    containment: bool,
    /// Also send a test message to each channel
    #[arg(long)]
    notify: bool,
    /// Instead, try the CLIs' latest versions, or those given as claude=1.2.3, and commit the pins for you to approve
    #[arg(long, value_name = "CLI=VERSION", num_args = 0.., conflicts_with_all = ["fix", "containment", "notify"])]
    upgrade: Option<Vec<String>>,
    /// Look for keys and secrets here too, as `up` would
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

keywords!(Grade { Ok = "ok", Warn = "warn", Fail = "fail" });

#[derive(Serialize)]
struct Check {
    name: String,
    status: Grade,
    detail: String,
}

struct Report {
    checks: Vec<Check>,
    is_quiet: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut report = Report {
        checks: Vec::new(),
        is_quiet: args.json,
    };
    match &args.upgrade {
        Some(wanted) => upgrade::run(&mut report, place, wanted)?,
        None => examine(&mut report, place, &args)?,
    }
    let is_well = report
        .checks
        .iter()
        .all(|check| check.status != Grade::Fail);
    if args.json {
        json::print(&json!({"version": json::VERSION, "ok": is_well, "checks": report.checks}));
    }
    Ok(exit_code(is_well))
}

fn examine(report: &mut Report, place: &GlobalArgs, args: &Args) -> Result<()> {
    let secrets = Secrets::load(&args.env_file)?;
    // First, since a damaged ledger keeps the repo from being read. If there is no repo, the next check says so.
    if let Ok(repo) = crate::git::Repo::open(&place.folder) {
        ledger::check(report, &repo, args.fix);
    }
    let opened = place
        .open()
        .and_then(|mut control| Ok((control.trunk()?, control)));
    let mut opened = report.require("pin", opened, |(trunk, control)| {
        format!(
            "root {} on {}",
            control.chain.root().commit.short(),
            trunk.name
        )
    });
    if let Some((trunk, control)) = &opened {
        check_repo(report, control, trunk)?;
        if let Err(error) = secrets.refresh(&control.home) {
            report.add("secrets", Grade::Fail, Err(error));
        }
        check_keys(report, trunk, &secrets);
        block_on(edges::check(report, control, trunk, &secrets, args.notify))?;
    }
    let guest = report.require("guest", guest_program(), |path| path.display().to_string());
    let engines = Engines::new(
        opened
            .as_ref()
            .map_or("", |(_, control)| &control.home.repo_id),
    );
    let machines = opened
        .as_ref()
        .map_or([None].into(), |(trunk, _)| trunk.approved.config.machines());
    block_on(async {
        for machine in &machines {
            let connected = async {
                let engine = engines.connect(machine.as_ref()).await?;
                Ok((engine.runtime.version().await?, engine))
            };
            let engine = report.require("engine", connected.await, |(version, engine)| {
                format!("{version} at {}", engine.runtime.address())
            });
            let (Some((_, engine)), Some((trunk, control)), Some(_)) =
                (engine, &mut opened, &guest)
            else {
                continue;
            };
            containers::check(
                report,
                (&engine, machine),
                control,
                trunk,
                args.fix || args.containment,
            )
            .await?;
            let config = &trunk.approved.config;
            for agent in config
                .agents
                .keys()
                .filter(|agent| args.containment && config.machine_of(agent) == *machine)
            {
                containers::check_containment(report, &engine, control, agent, &secrets).await;
            }
        }
        Ok(())
    })
}

fn check_repo(report: &mut Report, control: &ControlRepo, trunk: &Trunk) -> Result<()> {
    let ControlRepo { repo, chain, .. } = control;
    if let Some(upstream) = &repo.upstream {
        report.add(
            "remote",
            Grade::Fail,
            repo.fetch()
                .map(|()| format!("trunk is {}'s", upstream.remote)),
        );
    }
    let grade = if trunk.halt.is_some() {
        Grade::Fail
    } else {
        Grade::Warn
    };
    report.add(
        "approvals",
        grade,
        trunk
            .reason()
            .map_or(Ok(format!("{} is approved", trunk.name)), |reason| {
                Err(anyhow!(reason))
            }),
    );
    if let Err(cause) = crate::gate::read_config(repo, trunk.tree)? {
        report.add("config on trunk", Grade::Warn, Err(anyhow!(cause)));
    }
    for fault in &trunk.approved.signers.unusable {
        report.add("signers", Grade::Warn, Err(anyhow!(fault.at(SIGNERS))));
    }

    // A server should have no approving key, so only one that is named and does not work is a failure.
    let grade = if keys::configured(repo).is_some() {
        Grade::Fail
    } else {
        Grade::Warn
    };
    let signs = keys::for_approving(repo, chain).and_then(|key| {
        // A signed commit on no branch and with no trailers: it proves the key, and approves nothing.
        let test = repo.commit_as_person(
            trunk.approved.tree,
            &[],
            "Test the signing key\n",
            Some(&key),
        )?;
        ensure!(
            crate::gate::Chain::new(repo, test).is_ok(),
            "{key} signs, but its signature is not accepted; has it expired in {SIGNERS}?"
        );
        Ok(format!("{key} signs, and is an allowed signer"))
    });
    report.add("signing", grade, signs);
    for path in keys::unprotected(repo, &trunk.approved.signers) {
        let path = path.display();
        let fact = format!("{path} has no passphrase, so any program that runs as you can approve");
        let fix = format!("run `ssh-keygen -p -f {path}`, or approve with a security key");
        report.add("key protection", Grade::Warn, Err(problem(fact, fix)));
    }

    let mut readings = Vec::new();
    for agent in trunk.approved.config.agents.keys() {
        readings
            .push(reading::gather(repo, trunk.shelf(), agent)?.map(|documents| documents.len()));
        if let Err(cause) = skills::find(repo, trunk.approved.tree, &trunk.approved.config, agent)?
        {
            report.add(
                &format!("skills for {agent}"),
                Grade::Fail,
                Err(anyhow!(cause)),
            );
        }
    }
    let fewest = readings
        .into_iter()
        .collect::<Result<Vec<_>, _>>()
        .map(|counts| counts.into_iter().min().unwrap_or(0));
    report.add(
        "reading",
        Grade::Fail,
        fewest
            .map(|count| text::count(count, "document"))
            .map_err(|cause| anyhow!(cause)),
    );
    Ok(())
}

fn check_keys(report: &mut Report, trunk: &Trunk, secrets: &Secrets) {
    let config = &trunk.approved.config;
    let needs: Vec<_> = config
        .agents
        .iter()
        .map(|(name, agent)| (name, config.secrets_of(&agent.value)))
        .collect();
    let can_work = needs
        .iter()
        .any(|(_, keys)| keys.iter().all(|key| secrets.get(key).is_some()));
    for (name, key) in needs
        .iter()
        .flat_map(|(name, keys)| keys.iter().map(move |key| (name, key)))
    {
        let is_set = secrets.require(key).map(|_| format!("{key} is set"));
        report.add(
            &format!("key for {name}"),
            if can_work { Grade::Warn } else { Grade::Fail },
            is_set,
        );
    }
    if !can_work {
        report.add(
            "subscriptions",
            Grade::Warn,
            Err(problem(
                "no agent has its key",
                "to use a subscription, give one `auth: login` and run `agentlab login`",
            )),
        );
    }
    prices::check(report, config);
    for (name, target) in config
        .targets
        .iter()
        .filter(|(_, target)| !target.secrets.is_empty())
    {
        report.add(
            &format!("secrets for {name}"),
            Grade::Fail,
            check_secrets(target, secrets).map(|()| "all set".into()),
        );
    }
}

impl Report {
    /// `if_wrong` is the grade that an error gets.
    fn add(&mut self, name: &str, if_wrong: Grade, result: Result<String>) {
        let (status, detail) = result.map_or_else(
            |error| (if_wrong, one_line(&error)),
            |detail| (Grade::Ok, detail),
        );
        if !self.is_quiet {
            let style = [(Grade::Ok, GREEN), (Grade::Warn, YELLOW)]
                .iter()
                .find(|(grade, _)| *grade == status)
                .map_or(RED, |(_, style)| *style);
            say!(
                "{} {name:18} {}",
                paint(style, format!("{status:4}")),
                text::line(&detail)
            );
        }
        self.checks.push(Check {
            name: name.into(),
            status,
            detail,
        });
    }

    /// A check that later ones depend on.
    fn require<T>(
        &mut self,
        name: &str,
        result: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let (value, detail) = match result {
            Ok(value) => {
                let detail = describe(&value);
                (Some(value), Ok(detail))
            }
            Err(error) => (None, Err(error)),
        };
        self.add(name, Grade::Fail, detail);
        value
    }
}
