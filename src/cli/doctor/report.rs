//! The results of doctor's checks, which are printed as they come in.

use anyhow::Result;
use serde::Serialize;

use crate::base::problem::one_line;
use crate::base::text;
use crate::cli::terminal::{GREEN, RED, YELLOW, paint, say};
use crate::model::values::keywords;

keywords!(Grade { Ok = "ok", Warn = "warn", Fail = "fail" });

#[derive(Serialize)]
pub struct Check {
    name: String,
    status: Grade,
    detail: String,
}

pub struct Report {
    pub checks: Vec<Check>,
    prints_each: bool,
}

impl Report {
    pub fn new(prints_each: bool) -> Self {
        Self {
            checks: Vec::new(),
            prints_each,
        }
    }

    pub fn has_failure(&self) -> bool {
        self.checks.iter().any(|check| check.status == Grade::Fail)
    }

    pub fn pass(&mut self, name: &str, detail: impl Into<String>) {
        self.push(name, Grade::Ok, detail.into());
    }

    pub fn warn(&mut self, name: &str, error: anyhow::Error) {
        self.push(name, Grade::Warn, one_line(&error));
    }

    pub fn fail(&mut self, name: &str, error: anyhow::Error) {
        self.push(name, Grade::Fail, one_line(&error));
    }

    /// Adds a check that has passed with this detail, or else gets the grade `if_error`.
    pub fn add(&mut self, name: &str, if_error: Grade, result: Result<String>) {
        match result {
            Ok(detail) => self.pass(name, detail),
            Err(error) => self.push(name, if_error, one_line(&error)),
        }
    }

    fn push(&mut self, name: &str, status: Grade, detail: String) {
        if self.prints_each {
            let style = match status {
                Grade::Ok => GREEN,
                Grade::Warn => YELLOW,
                Grade::Fail => RED,
            };
            let label = paint(style, format!("{status:4}"));
            say!("{label} {name:18} {}", text::line(&detail));
        }
        self.checks.push(Check {
            name: name.into(),
            status,
            detail,
        });
    }
}
