//! `chiplog user`.

use std::io::{self, IsTerminal};

use chiplog_security::sasl::{Hash, Mechanism};
use serde_json::json;

use super::output::Output;
use super::remote::ask;
use super::{Failure, Remote, Result};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print all users, and the mechanisms of SCRAM that each has
    List,
    /// Create a user or change its password, which is asked for or is the first line of the input
    Set {
        /// Its name
        #[arg(value_parser = new_name)]
        name: String,
    },
    /// Delete a user. Its access rules stay
    Delete {
        /// Its name
        name: String,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (mut client, mut out) = (self.remote.connect().await?, Output::new());
        let (name, done) = match &self.action {
            Action::List => {
                let users = client.users().await?.into_iter().map(|(name, hashes)| {
                    (
                        name,
                        Vec::from_iter(
                            hashes.iter().map(|&(hash, _)| Mechanism::Scram(hash).name()),
                        ),
                    )
                });
                match self.json {
                    true => users.into_iter().try_for_each(|(name, all)| {
                        out.json(&json!({ "user": name, "mechanisms": all }))
                    })?,
                    false => out.table(
                        ["USER", "MECHANISMS"],
                        users.map(|(name, all)| [name, all.join(" ")]),
                    )?,
                }
                return Ok(out.flush()?);
            }
            Action::Set { name } => {
                let password = new_password(name)?;
                for hash in Hash::ALL {
                    client.set_password(name, hash, Some(&password)).await?;
                }
                (name, "set")
            }
            Action::Delete { name } => {
                let missing =
                    || Failure::new(format!("user {name} does not exist; see `chiplog user list`"));
                for (hash, _) in client.users().await?.remove(name).ok_or_else(missing)? {
                    client.set_password(name, hash, None).await?;
                }
                (name, "deleted")
            }
        };
        let result = json!({ "user": name, done: true });
        out.conclude(self.json, &result, format!("User {name} is {done}."))?;
        Ok(out.flush()?)
    }
}

fn new_name(text: &str) -> std::result::Result<String, &'static str> {
    match text {
        "*" | "ANONYMOUS" => Err("in access rules, that name stands for others"),
        _ if text.starts_with("User:") => Err("a user's name is what comes after User:"),
        _ => Ok(text.into()),
    }
}

fn new_password(user: &str) -> Result<String> {
    let password = if io::stdin().is_terminal() {
        let first = ask(&format!("New password of {user}: "), "the input")?;
        let is_same = ask("Once more: ", "the input")? == first;
        is_same.then_some(first).ok_or(Failure::new("the two are not the same"))?
    } else {
        let line = io::stdin().lines().next().transpose();
        let line =
            line.map_err(|error| Failure::new(format!("cannot read the password: {error}")))?;
        line.unwrap_or_default().trim_start_matches('\u{feff}').into()
    };
    match password.is_empty() || password.contains('\0') {
        true => Err(Failure::Usage("a password must not be empty, nor have a NUL in it".into())),
        false => Ok(password),
    }
}
