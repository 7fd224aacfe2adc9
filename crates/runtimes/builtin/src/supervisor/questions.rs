//! Puts the questions of the gateway and the secret proxy to the user, or else in the sandbox's queue.
//!
//! ```text
//! gateway, proxy ─► queue ─► an attached terminal ─► stores the answer, and has the sandboxes read it
//!       ▲                            │
//!       └──── the end of the wait ◄──┘
//! ```

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use brig_base::ResultExt;
use brig_egress::{Choice, Question, Subject};
use brig_gateway::Change;
use brig_runtime::requests::Prompt;
use brig_state::questions::Queue;

use super::gateway::Gateway;
use super::rate_limiter::RateLimiter;
use super::requests::Requests;

/// How long a question waits for others, which are then asked with it.
const GATHERING: Duration = Duration::from_millis(300);
const MAX_TOGETHER: usize = 8;
/// The most times in a minute that a guest can interrupt the user. Further questions are only queued.
const MAX_DIALOGS: usize = 10;
/// How long a question that the user has put off is not asked again, however often the guest tries.
const PUT_OFF: Duration = Duration::from_secs(60);

pub enum Asked {
    /// A connection or a request waits for the answer.
    Waiting(Question),
    /// A terminal has attached, and wants the questions that are in the queue.
    Queued,
}

struct Questions {
    gateway: Gateway,
    requests: Arc<Requests>,
    queue: Queue,
    limiter: RateLimiter,
    put_off: Vec<(Subject, Instant)>,
}

/// Starts the thread that handles what comes to `inbox`.
pub fn start(inbox: Receiver<Asked>, gateway: Gateway, requests: Arc<Requests>, queue: Queue) {
    let mut questions = Questions {
        gateway,
        requests,
        queue,
        limiter: RateLimiter::default(),
        put_off: Vec::new(),
    };
    thread::spawn(move || {
        while let Ok(first) = inbox.recv() {
            let patience =
                if questions.requests.listeners.have_user() { GATHERING } else { Duration::ZERO };
            let deadline = Instant::now() + patience;
            let mut all = vec![first];
            while let Ok(next) =
                inbox.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                all.push(next);
            }
            questions.handle(all);
        }
    });
}

impl Questions {
    fn handle(&mut self, all: Vec<Asked>) {
        let wants_queue = all.iter().any(|asked| matches!(asked, Asked::Queued));
        let mut waiting = Vec::new();
        for asked in all {
            if let Asked::Waiting(question) = asked
                && !waiting.contains(&question)
            {
                waiting.push(question);
            }
        }
        // They are queued first, so that `ls` shows them while they wait, and nothing is lost if the terminal closes.
        self.queue.add(&self.unanswered(&waiting)).or_log("queue a question");
        for some in waiting.chunks(MAX_TOGETHER) {
            let once = self.ask(some, true);
            let ends = some.iter().map(|Question { subject, .. }| Change::EndWait {
                allows: once.contains(subject),
                subject: subject.clone(),
            });
            self.gateway.configure(&Vec::from_iter(ends)).or_log("end a wait");
        }
        if wants_queue {
            let mut queued = self.queue.load().or_log("read the questions").unwrap_or_default();
            queued.truncate(MAX_TOGETHER);
            self.ask(&queued, false);
        }
    }

    /// Those of the questions that no stored answer has settled meanwhile.
    fn unanswered(&self, questions: &[Question]) -> Vec<Question> {
        let rules = self.gateway.settings().rules;
        questions
            .iter()
            .filter(|question| rules.is_unanswered(&question.subject))
            .cloned()
            .collect()
    }

    /// Asks the user, if there is one, and returns what they have allowed once. The terminal stores the other answers.
    fn ask(&mut self, questions: &[Question], are_waiting: bool) -> Vec<Subject> {
        self.put_off.retain(|(_, since)| since.elapsed() < PUT_OFF);
        let mut questions = self.unanswered(questions);
        questions.retain(|question| {
            !are_waiting || self.put_off.iter().all(|(subject, _)| *subject != question.subject)
        });
        let listeners = &self.requests.listeners;
        if questions.is_empty()
            || !listeners.have_user()
            || are_waiting && !self.limiter.admits(MAX_DIALOGS)
        {
            return Vec::new();
        }
        let answer =
            listeners.ask_user(&Prompt::Questions { questions: questions.clone(), are_waiting });
        let choices: Vec<Choice> =
            answer.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let chosen = |wanted: Choice| {
            let pairs = questions.iter().zip(&choices);
            Vec::from_iter(
                pairs
                    .filter(|(_, choice)| **choice == wanted)
                    .map(|(question, _)| question.subject.clone()),
            )
        };
        self.put_off.extend(
            chosen(Choice::Later)
                .into_iter()
                .filter(|_| are_waiting)
                .map(|subject| (subject, Instant::now())),
        );
        let once = chosen(Choice::Once);
        self.queue.settle(&once).or_log("settle a question");
        once
    }
}
