//! `chiplog user`.

use std::io::{self, IsTerminal};

use chiplog_client::admin;
use chiplog_security::sasl::{Hash, Mechanism};
use serde_json::json;

use super::output::Output;
use super::remote::prompt_password;
use super::{CliError, Remote, Result};

#[derive(clap::Args)]
pub struct UserArgs {
    #[command(subcommand)]
    command: UserCommand,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum UserCommand {
    /// Print all users, and the SCRAM mechanisms of each user
    List,
    /// Create a user or change a password. The password is read from a prompt, or from the first line of standard input
    Set {
        /// The user's name
        #[arg(value_parser = new_name)]
        name: String,
    },
    /// Delete a user. The user's ACLs are not removed
    Delete {
        /// The user's name
        name: String,
    },
}

impl UserArgs {
    pub async fn run(self) -> Result<()> {
        let (mut client, mut out) = (self.remote.connect().await?, Output::new());
        let (name, done) = match &self.command {
            UserCommand::List => {
                let users =
                    admin::describe_users(&mut client).await?.into_iter().map(|(name, hashes)| {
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
            UserCommand::Set { name } => {
                let password = new_password(name)?;
                for hash in Hash::ALL {
                    admin::set_password(&mut client, name, hash, Some(&password)).await?;
                }
                (name, "set")
            }
            UserCommand::Delete { name } => {
                let missing = || {
                    CliError::new(format!("user {name} does not exist; see `chiplog user list`"))
                };
                for (hash, _) in
                    admin::describe_users(&mut client).await?.remove(name).ok_or_else(missing)?
                {
                    admin::set_password(&mut client, name, hash, None).await?;
                }
                (name, "deleted")
            }
        };
        let result = json!({ "user": name, done: true });
        out.report_result(self.json, &result, format!("User {name} is {done}."))?;
        Ok(out.flush()?)
    }
}

fn new_name(text: &str) -> std::result::Result<String, &'static str> {
    match text {
        "*" | "ANONYMOUS" => Err("this name is reserved, because it has a special meaning in ACLs"),
        _ if text.starts_with("User:") => Err("give the name without the User: prefix"),
        _ => Ok(text.into()),
    }
}

fn new_password(user: &str) -> Result<String> {
    let password = if io::stdin().is_terminal() {
        let first = prompt_password(&format!("New password of {user}: "), "standard input")?;
        let is_same = prompt_password("Repeat the password: ", "standard input")? == first;
        is_same.then_some(first).ok_or(CliError::new("the two passwords are not the same"))?
    } else {
        let line = io::stdin().lines().next().transpose();
        let line =
            line.map_err(|error| CliError::new(format!("cannot read the password: {error}")))?;
        line.unwrap_or_default().trim_start_matches('\u{feff}').into()
    };
    match password.is_empty() || password.contains('\0') {
        true => Err(CliError::Usage(
            "a password must not be empty, and must not contain a NUL character".into(),
        )),
        false => Ok(password),
    }
}
