//! The supervisor's side of the file server: it passes on instructions, and answers its questions.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use brig_base::ResultExt;
use brig_base::sync::locked;
use brig_dependencies::request::{Answer, Request};
use brig_protocol::{Author, MAX_HOST_FRAME, ToGuest, read_frame, write_frame};
use brig_share::ShareSpec;
use brig_share::control::{FromServer, Question, Store, ToServer};
use brig_unix::descriptors::{open_path_absolute, open_path_beneath};
use brig_versions::directory::split;
use brig_versions::history::recorder::{Instruction, Refusals};
use brig_versions::history::step::Kind;
use rustix::fs::AtFlags;

use crate::machine::Machine;

/// The sockets of a file server that has just been started.
pub struct Sockets {
    /// Carries the supervisor's instructions, and the file server's answers, edits and orders.
    pub instructions: UnixStream,
    /// Carries the file server's questions to the supervisor, and their answers.
    pub questions: UnixStream,
    /// The directory of the history's steps, and each share whose changes are recorded there.
    recorded: Option<(OwnedFd, Vec<Recorded>)>,
}

struct Recorded {
    top: OwnedFd,
    /// The directory that holds the share's table of dependency directories.
    table: Option<OwnedFd>,
}

/// The supervisor's connection to a running file server.
pub struct FileServer {
    /// The socket for instructions, and their answers.
    channel: Mutex<(UnixStream, Receiver<FromServer>)>,
    /// How many channels each author has.
    channels: Mutex<[usize; Author::ALL.len()]>,
}

impl Sockets {
    pub fn new(
        machine: &Machine,
        instructions: UnixStream,
        questions: UnixStream,
    ) -> io::Result<Sockets> {
        let open = |steps: &Path| {
            let shares = machine.shares.iter().filter(|share| share.history.is_some());
            let open_path = |share: &ShareSpec| {
                let table = share
                    .dependencies
                    .as_ref()
                    .map(|own| open_path_absolute(&own.table))
                    .transpose()?;
                io::Result::Ok(Recorded { top: open_path_absolute(&share.path)?, table })
            };
            let trees = shares.map(open_path).collect::<Result<_, _>>()?;
            io::Result::Ok((std::fs::File::open(steps)?.into(), trees))
        };
        let recorded = machine.history.as_ref().map(|history| open(&history.steps)).transpose()?;
        Ok(Sockets { instructions, questions, recorded })
    }
}

impl FileServer {
    /// Starts the threads that read from the file server. `pass_on` sends the host's edits and the server's
    /// orders to the guest, and `author_of` asks the guest for the author of one of its threads.
    pub fn start(
        Sockets { instructions, questions, recorded }: Sockets,
        pass_on: impl Fn(ToGuest) -> io::Result<()> + Send + 'static,
        author_of: impl Fn(i32) -> u8 + Send + 'static,
    ) -> io::Result<FileServer> {
        let (answered, answers) = mpsc::channel();
        let reading = instructions.try_clone()?;
        thread::spawn(move || -> io::Result<()> {
            loop {
                let answer = match read_frame(&reading, MAX_HOST_FRAME)? {
                    FromServer::Order(order) => {
                        pass_on(ToGuest::Dependencies(order)).map(|()| None)?
                    }
                    FromServer::Edits(edits) => {
                        let answer = edits.is_answer.then_some(FromServer::Done(None));
                        (!edits.is_empty()).then(|| pass_on(ToGuest::Edits(edits))).transpose()?;
                        answer
                    }
                    answer => Some(answer),
                };
                answer
                    .map_or(Ok(()), |answer| answered.send(answer))
                    .map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
        });
        if let Some((steps, trees)) = recorded {
            thread::spawn(move || -> io::Result<()> {
                loop {
                    let answer = match read_frame(&questions, MAX_HOST_FRAME)? {
                        Question::Author(thread) => Ok(author_of(thread)),
                        Question::Link { tree, from, store, to } => {
                            let tree = trees.get(tree);
                            let store = match store {
                                Store::Steps => Some(&steps),
                                Store::Dependencies => tree.and_then(|tree| tree.table.as_ref()),
                            };
                            link((tree.map(|tree| &tree.top), from.as_ref()), (store, to.as_ref()))
                                .map(|()| 0)
                        }
                    };
                    write_frame(
                        &questions,
                        &answer.map_err(|error| error.raw_os_error().unwrap_or(libc::EINVAL)),
                    )?;
                }
            });
        }
        Ok(FileServer { channel: Mutex::new((instructions, answers)), channels: Mutex::default() })
    }

    fn exchange(&self, message: &ToServer) -> Option<FromServer> {
        let (socket, answers) = &*locked(&self.channel);
        write_frame(socket, message).map(|()| answers.recv().ok()).or_log("ask the file server")?
    }

    /// Sends `message`, and waits until the file server is done with it. Returns the refusals that it reports, if any.
    pub fn ask(&self, message: &ToServer) -> Option<Refusals> {
        if let FromServer::Done(refusals) = self.exchange(message)? { refusals } else { None }
    }

    pub fn ask_about_dependencies(&self, request: Request) -> Option<Answer> {
        if let FromServer::Dependencies(answer) = self.exchange(&ToServer::Dependencies(request))? {
            Some(answer)
        } else {
            None
        }
    }

    /// Ends the author's current step of the history, because the user has submitted a line.
    pub fn end_step(&self, author: Author) {
        self.ask(&ToServer::History(Instruction::EndStep(Kind::RECORDED[author as usize])));
    }

    /// Counts a channel that begins or ends. The file server is told when the first `cp` or SSH channel begins
    /// and when the last one ends, since those authors have a step only while they have a channel.
    pub fn count_channel(&self, author: Author, begins: bool) {
        let count = &mut locked(&self.channels)[author as usize];
        *count = if begins { *count + 1 } else { *count - 1 };
        if author != Author::Run && *count == usize::from(begins) {
            self.ask(&ToServer::Present(Kind::RECORDED[author as usize], begins));
        }
    }
}

/// Makes a hard link for the file server, from a share into a store. The guest may have taken over the file
/// server, so neither path may leave its directory. The server can write both directories already, and gains
/// nothing by a link between them.
fn link(
    (tree, from): (Option<&OwnedFd>, &Path),
    (store, to): (Option<&OwnedFd>, &Path),
) -> io::Result<()> {
    let (from_parent, from_name) = split(from)?;
    let (to_parent, to_name) = split(to)?;
    let source = open_path_beneath(tree.ok_or(io::ErrorKind::InvalidInput)?, from_parent)?;
    let target = open_path_beneath(store.ok_or(io::ErrorKind::InvalidInput)?, to_parent)?;
    Ok(rustix::fs::linkat(source, from_name, target, to_name, AtFlags::empty())?)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn a_link_for_the_history_leaves_neither_the_project_nor_the_steps() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name: &str| scratch.path().join(name);
        for name in ["project", "steps", "outside"] {
            fs::create_dir(path(name)).unwrap();
            fs::write(path(name).join("file"), name).unwrap();
            std::os::unix::fs::symlink(path("outside"), path(name).join("out")).unwrap();
        }
        let [project, steps] =
            ["project", "steps"].map(|name| File::open(path(name)).unwrap().into());
        let link =
            |from: &Path, to: &Path| link((Some(&project), from), (Some(&steps), to)).is_ok();
        for outside in [path("outside"), "../outside".into(), "out".into()] {
            assert!(!link(&outside.join("file"), "kept".as_ref()));
            assert!(!link("file".as_ref(), &outside.join("made")));
        }
        assert!(link("file".as_ref(), "kept".as_ref()));
        assert_eq!(fs::read_to_string(path("steps/kept")).unwrap(), "project");
    }
}
