//! What each run has spent, as the broker measured it.

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::database::{Database, from_json, parsed};
use crate::model::spend::{Account, Spend, Usage, quarter_of};

impl Database {
    /// Returns what was spent on the tasks whose ids match the glob `tasks`.
    pub fn spend(&self, tasks: &str) -> Result<Spend> {
        self.spend_where("task GLOB ?", tasks)
    }

    pub fn spend_on_task(&self, task: &str) -> Result<Spend> {
        self.spend_where("task = ?", task)
    }

    /// Returns what was spent from the quarter of an hour that `time` is in.
    pub fn spend_since(&self, time: Timestamp) -> Result<Spend> {
        // Only from the year 0 does the text of a time sort as the time does.
        let quarter = quarter_of(time.max(Timestamp::UNIX_EPOCH));
        self.spend_where("quarter >= ?", &quarter.to_string())
    }

    fn spend_where(&self, condition: &str, value: &str) -> Result<Spend> {
        let columns = "task, run, agent, quarter, model, usage, coalesce(project, 'null')";
        let tables = "spend LEFT JOIN run_projects USING (task, run, agent)";
        let query = format!("SELECT {columns} FROM {tables} WHERE {condition}");
        let mut statement = self.connection().prepare_cached(&query)?;
        let mut rows = statement.query([value])?;
        let mut spend = Spend::default();
        while let Some(row) = rows.next()? {
            let account = Account {
                task: parsed(row, 0)?,
                run: parsed(row, 1)?,
                agent: parsed(row, 2)?,
                project: from_json(row, 6)?,
            };
            let line = (parsed(row, 3)?, row.get(4)?);
            spend.revise(&account, &line, Usage::default(), from_json(row, 5)?);
        }
        Ok(spend)
    }

    pub fn save_spend(&mut self, account: &Account, spend: &Mutex<Spend>) -> Result<()> {
        self.atomically(|| {
            // The figures are read under the database's lock, so that of two saves the later never
            // writes older ones.
            let lines: Vec<_> = spend
                .lock()
                .lines(account)
                .map(|(line, usage)| (line.clone(), *usage))
                .collect();
            for ((quarter, model), usage) in lines {
                let values = [
                    account.task.to_string(),
                    account.run.to_string(),
                    account.agent.to_string(),
                    quarter.to_string(),
                    model,
                    serde_json::to_string(&usage)?,
                ];
                self.execute("REPLACE INTO spend VALUES (?, ?, ?, ?, ?, ?)", values)?;
            }
            self.save_project_of(account)
        })
    }

    /// The meter keeps this too, so that a client's budget survives the loss of the ledger.
    fn save_project_of(&self, account: &Account) -> Result<()> {
        let Some(project) = &account.project else {
            return Ok(());
        };
        let values = [
            account.task.to_string(),
            account.run.to_string(),
            account.agent.to_string(),
            serde_json::to_string(project)?,
        ];
        self.execute(
            "INSERT OR IGNORE INTO run_projects VALUES (?, ?, ?, ?)",
            values,
        )?;
        Ok(())
    }
}
