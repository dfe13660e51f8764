//! What a backend has said about one principal.
//!
//! A check never waits. If the answer is not here, the question goes to the backend in a task of its own, and the
//! caller repeats its request once the answer has arrived.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use lru::LruCache;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::backend::{BackendError, BoundedBackend, Question, QuestionKind};
use super::principal::Subject;
use crate::log::clip;
use crate::sys::clock::Instant;
use crate::sys::failure;
use crate::sys::hash::{HashMap, RandomState};
use crate::sys::sync::Mutex;

const MAX_ANSWERS: usize = 8192;
/// A further question is refused unasked. It is less than [`MAX_ANSWERS`], so that all of one request's answers fit.
const MAX_OPEN_QUESTIONS: usize = 4096;
/// How many of them are at the backend at once, which leaves it to other principals too.
const ASKED_AT_ONCE: usize = 16;
/// An expired answer is kept for this many timeouts, for a request that is still waiting for others.
const TIMEOUTS_KEPT_AFTER_EXPIRY: u32 = 8;

#[derive(Clone)]
pub struct AwaitedAnswer(CancellationToken);

impl AwaitedAnswer {
    pub fn arrived(self) -> impl Future<Output = ()> + Send {
        self.0.cancelled_owned()
    }
}

struct CachedAnswer {
    is_allowed: bool,
    expires: Instant,
}

struct AnswerTable {
    answers: LruCache<Question, CachedAnswer, RandomState>,
    open: HashMap<Question, AwaitedAnswer>,
    undecided_count: u64,
}

pub struct Answers {
    backend: Arc<BoundedBackend>,
    subject: Subject,
    lifetime: Duration,
    table: Mutex<AnswerTable>,
    permits: Arc<Semaphore>,
}

impl fmt::Debug for Answers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answers").finish_non_exhaustive()
    }
}

impl Answers {
    pub fn new(backend: Arc<BoundedBackend>, subject: Subject, lifetime: Duration) -> Arc<Self> {
        let answers = LruCache::unbounded_with_hasher(RandomState::default());
        let table = AnswerTable { answers, open: HashMap::default(), undecided_count: 0 }.into();
        Arc::new(Self { backend, subject, lifetime, table, permits: Semaphore::new(ASKED_AT_ONCE).into() })
    }

    /// An answer counts if it had not expired by `since`. Otherwise the answers that one request needs could expire in turn.
    pub fn check(self: &Arc<Self>, question: Question, since: Instant) -> Result<bool, AwaitedAnswer> {
        if let Some(answer) = self.standing_answer(question.kind()) {
            return Ok(answer);
        }
        let table = &mut *self.table.lock();
        if let Some(answer) = table.answers.get(&question).filter(|answer| since < answer.expires) {
            return Ok(answer.is_allowed);
        }
        if table.open.len() >= MAX_OPEN_QUESTIONS && !table.open.contains_key(&question) {
            return Ok(false);
        }
        table.undecided_count += 1;
        let awaited = table.open.entry(question).or_insert_with_key(|question| {
            let deadline = Instant::now() + 2 * self.backend.timeout();
            failure::spawn(Box::pin(ask(Arc::downgrade(self), self.permits.clone(), question.clone(), deadline)));
            AwaitedAnswer(CancellationToken::new())
        });
        Err(awaited.clone())
    }

    pub fn standing_answer(&self, kind: QuestionKind) -> Option<bool> {
        self.backend.backend.standing_answer(kind)
    }

    fn note_answer(&self, question: Question, is_allowed: bool) {
        let mut table = self.table.lock();
        let awaited = table.open.remove(&question);
        table.answers.put(question, CachedAnswer { is_allowed, expires: Instant::now() + self.lifetime });
        let is_spent = |table: &AnswerTable| {
            table.answers.len() > MAX_ANSWERS
                || table
                    .answers
                    .peek_lru()
                    .is_some_and(|(_, it)| it.expires.elapsed() > TIMEOUTS_KEPT_AFTER_EXPIRY * self.backend.timeout())
        };
        while is_spent(&table) {
            table.answers.pop_lru();
        }
        drop(table);
        awaited.inspect(|awaited| awaited.0.cancel());
    }

    pub fn undecided_count(&self) -> u64 {
        self.table.lock().undecided_count
    }

    pub fn awaited(&self) -> Vec<AwaitedAnswer> {
        self.table.lock().open.values().cloned().collect()
    }

    pub fn forget_refusals(&self) {
        let answers = &mut self.table.lock().answers;
        let refused =
            Vec::from_iter(answers.iter().filter(|(_, it)| !it.is_allowed).map(|(question, _)| question.clone()));
        for question in refused {
            answers.pop(&question);
        }
    }
}

/// A question that has waited its turn until `deadline` is refused, and one whose principal has gone is not asked.
async fn ask(answers: Weak<Answers>, permits: Arc<Semaphore>, question: Question, deadline: Instant) {
    let _permit = permits.acquire().await;
    let Some(answers) = answers.upgrade() else { return };
    let Answers { backend, subject, .. } = &*answers;
    let answer = if Instant::now() < deadline {
        backend.ask(backend.backend.answer(subject, &question)).await
    } else {
        Err(BackendError::Unavailable("it is behind with this user's questions".into()))
    };
    if let Err(BackendError::Unavailable(reason)) = &answer {
        let (user, backend, reason) = (&*clip(&subject.name), backend.kind.name(), &*clip(reason));
        tracing::warn!(user, backend, reason, "refusing a request, since its backend has given no answer");
    }
    answers.note_answer(question, answer.unwrap_or(false));
}
