//! The runner's end of a driver: a line of JSON for each request, answer and consumed record.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, PipeWriter, Write, pipe};
use std::os::unix::process::CommandExt;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::clients::{Client, INSTALLED};
use super::librdkafka;
use crate::support::PATIENCE;
use crate::support::process::Application;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    #[serde(default)]
    pub headers: Vec<(String, String)>,
}

pub struct Driver {
    pub client: &'static Client,
    process: Option<Application>,
    requests: PipeWriter,
    lines: Receiver<String>,
    /// By consumer, in the order in which they came.
    consumed: HashMap<String, Vec<Record>>,
}

pub fn log_path(name: &str) -> String {
    fs::create_dir_all(format!("{INSTALLED}/logs")).unwrap();
    format!("{INSTALLED}/logs/{name}.log")
}

impl Driver {
    pub fn start(client: &'static Client) -> Driver {
        let ((input, requests), (answers, output)) = (pipe().unwrap(), pipe().unwrap());
        let process = match client.program.command() {
            Some(mut command) => {
                let log = File::options().create(true).append(true).open(log_path(client.name)).unwrap();
                // In a group of its own, so that what it has started ends with it.
                Some(Application(command.stdin(input).stdout(output).stderr(log).process_group(0).spawn().unwrap()))
            }
            None => {
                thread::spawn(|| librdkafka::serve(input, output));
                None
            }
        };
        let (sender, lines) = channel();
        thread::spawn(move || BufReader::new(answers).lines().map_while(Result::ok).try_for_each(|it| sender.send(it)));
        Driver { client, process, requests, lines, consumed: HashMap::new() }
    }

    pub fn version(&mut self) -> String {
        self.call("version", json!({})).as_str().unwrap().to_owned()
    }

    /// The error is the client's own.
    pub fn try_call(&mut self, action: &str, mut arguments: Value) -> Result<Value, String> {
        arguments["do"] = action.into();
        self.requests.write_all(format!("{arguments}\n").as_bytes()).expect("the driver is running");
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(answer) = self.receive(deadline, &format!("the answer to {action}")) {
                return answer;
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, action: &str, arguments: Value) -> Value {
        match self.try_call(action, arguments) {
            Ok(answer) => answer,
            Err(error) => panic!("{} failed to {action}: {error}", self.client.name),
        }
    }

    /// Waits until what `consumer` has read `is_enough`, and takes all of it.
    pub fn take(&mut self, consumer: &str, is_enough: impl Fn(&[Record]) -> bool) -> Vec<Record> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let records = self.consumed.entry(consumer.to_owned()).or_default();
            if is_enough(records) {
                return std::mem::take(records);
            }
            let awaited = format!("more than {} records from {consumer}", records.len());
            assert_eq!(self.receive(deadline, &awaited), None, "nothing was asked");
        }
    }

    /// Keeps a consumed record, and returns an answer.
    fn receive(&mut self, deadline: Instant, awaited: &str) -> Option<Result<Value, String>> {
        let name = self.client.name;
        let line = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let line = line.unwrap_or_else(|error| panic!("{name}, {awaited}: {error}; see {}", log_path(name)));
        let mut line: Value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("{name} says {line}"));
        match (line["consumer"].as_str().map(str::to_owned), line["error"].as_str()) {
            (None, None) => Some(Ok(line["ok"].take())),
            (None, Some(error)) => Some(Err(error.to_owned())),
            (Some(consumer), Some(error)) => panic!("{consumer} has stopped: {error}"),
            (Some(consumer), None) => {
                self.consumed.entry(consumer).or_default().push(Record::deserialize(&line["record"]).unwrap());
                None
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(Application(child)) = &self.process {
            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
        }
    }
}
