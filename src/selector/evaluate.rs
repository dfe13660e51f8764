//! Evaluation in SQL's logic of three values, where `None` is unknown.
//!
//! Each term reads the message for itself, which allocates nothing, for as long as [`BUDGET`] lasts. After that the
//! terms share their work through a [`EvaluationCache`], so that the time does not grow as terms times the size of the message.

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr;

use super::expression::{Dialect, Expression};
use super::field::{ConvertedProperties, FilterInput, MessageField};
use super::like::{self, LikePattern};
use super::scalar::{Comparison, Number, Operator, Scalar};
use crate::message::Table;
use crate::sys::hash::HashMap;
use crate::time::WallTime;

/// The work that one evaluation may do without a cache. A unit is about that of searching one byte.
const BUDGET: usize = 1 << 20;
/// For each byte of a text that is read as a number. Some fractions of 25 characters take microseconds to round.
const NUMBER_COST: usize = 128;

impl Expression {
    pub fn selects(&self, input: FilterInput<'_>, dialect: Dialect) -> bool {
        self.evaluate(input, dialect, BUDGET) == Some(true)
    }

    /// The result is the same with any `budget`.
    #[inline]
    pub(super) fn evaluate(&self, input: FilterInput<'_>, dialect: Dialect, budget: usize) -> Option<bool> {
        let converted = ConvertedProperties::default();
        let evaluation = Evaluation {
            selector: self,
            dialect,
            input,
            headers: input.properties.headers(),
            converted: &converted,
            now: OnceCell::new(),
            budget: Cell::new(budget),
            cache: OnceCell::new(),
        };
        evaluation.truth(self)
    }
}

/// One evaluation of a selector against one message.
struct Evaluation<'a> {
    selector: &'a Expression,
    dialect: Dialect,
    input: FilterInput<'a>,
    headers: Table<'a>,
    converted: &'a ConvertedProperties,
    now: OnceCell<WallTime>,
    budget: Cell<usize>,
    cache: OnceCell<Box<EvaluationCache<'a>>>,
}

/// What looking for a name finds: nothing, a null or a value.
type FoundValue<'a> = Option<Option<Scalar<'a>>>;

/// What one evaluation has found out. Its size depends on the selector, and not on the message.
#[derive(Default)]
struct EvaluationCache<'a> {
    /// For each name that the selector looks for.
    found: OnceCell<HashMap<&'a [u8], FoundValue<'a>>>,
    /// By the address of the text, since hashing it would mean reading it again.
    numbers: RefCell<HashMap<*const [u8], Option<Number>>>,
    /// The result of each `LIKE`, by the address of its pattern.
    matches: RefCell<HashMap<*const LikePattern, bool>>,
}

impl<'a> Evaluation<'a> {
    fn truth(&self, expression: &'a Expression) -> Option<bool> {
        match expression {
            Expression::Compare(left, comparison, right) => self.compare(self.value(left)?, *comparison, right),
            Expression::Between(operands) => {
                let [value, least, most] = &**operands;
                let value = self.value(value)?;
                let bounds = [(Comparison::AtLeast, least), (Comparison::AtMost, most)];
                decided_by(false, bounds, |(comparison, bound)| self.compare(value, comparison, bound))
            }
            Expression::In(value, list) => {
                let value = self.value(value)?;
                let is_listed = decided_by(true, list, |item| self.compare(value, Comparison::Equal, item));
                // In the other dialects, an item that is unknown is just not equal.
                if self.dialect == Dialect::Jms { is_listed } else { Some(is_listed == Some(true)) }
            }
            Expression::Like(value, pattern) => match self.value(value)? {
                Scalar::Text(text) if self.spend(pattern.cost(text)) => Some(pattern.matches(text)),
                Scalar::Text(text) => self.cached_match(value, text, pattern),
                _ => None,
            },
            Expression::IsNull(value) => Some(self.value(value).is_none()),
            Expression::Not(condition) => self.truth(condition).map(|truth| !truth),
            Expression::And(terms) => decided_by(false, terms, |term| self.truth(term)),
            Expression::Or(terms) => decided_by(true, terms, |term| self.truth(term)),
            Expression::Bool(truth) => Some(*truth),
            Expression::Field(field) => match self.field(field)? {
                Scalar::Bool(truth) => Some(truth),
                _ => None,
            },
            Expression::IsPresent(field) => Some(field.key().and_then(|name| self.find(name)).is_some()),
            Expression::Null
            | Expression::Number(_)
            | Expression::Text(_)
            | Expression::Now
            | Expression::Arithmetic(..) => None,
        }
    }

    #[inline]
    fn compare(&self, left: Scalar<'a>, comparison: Comparison, right: &'a Expression) -> Option<bool> {
        let right = self.value(right)?;
        match self.dialect {
            Dialect::Jms => left.compare_converting(comparison, right, |text| self.number(text)),
            strict => left.compare_strictly(comparison, right, strict),
        }
    }

    #[inline]
    fn value(&self, expression: &'a Expression) -> Option<Scalar<'a>> {
        match expression {
            Expression::Number(number) => Some(Scalar::Number(*number)),
            Expression::Text(text) => Some(Scalar::Text(text)),
            Expression::Field(field) => self.field(field),
            // It is compared with times that clients have read from their own clocks, so it is not the broker's.
            Expression::Now => Some(Scalar::Number(Number::Integer(self.now.get_or_init(WallTime::now).get() as i64))),
            Expression::Arithmetic(first, steps) => self.calculate(first, steps).map(Scalar::Number),
            condition => self.truth(condition).map(Scalar::Bool),
        }
    }

    fn calculate(&self, first: &'a Expression, steps: &'a [(Operator, Expression)]) -> Option<Number> {
        let read = |text| if self.dialect == Dialect::Jms { self.number(text) } else { None };
        let number = |operand| self.value(operand)?.as_number(read);
        let step =
            |total: Number, (operator, operand): &'a (_, _)| total.apply(*operator, number(operand)?, self.dialect);
        steps.iter().try_fold(number(first)?, step)
    }

    #[inline]
    fn field(&self, field: &MessageField) -> Option<Scalar<'a>> {
        match field {
            MessageField::Header(name) | MessageField::ApplicationProperty(name) => self.find(name)?,
            MessageField::Jms(own) => self.input.jms(*own).map_or_else(|| self.find(field.key()?)?, Scalar::of),
            MessageField::Amqp(property) => self.input.amqp(*property, self.converted),
        }
    }

    /// Looks among the application properties for an AMQP filter, and among the headers for any other.
    #[inline]
    fn find(&self, name: &[u8]) -> FoundValue<'a> {
        if !self.spend(self.input.size()) {
            self.find_cached(name)
        } else if self.dialect == Dialect::AmqpSql {
            self.input.application_properties().find_map(|(each, value)| (each == name).then_some(value))
        } else {
            self.headers.get(name).map(Scalar::of)
        }
    }

    fn number(&self, text: &'a [u8]) -> Option<Number> {
        if self.spend(text.len().saturating_mul(NUMBER_COST)) { Number::read(text) } else { self.cached_number(text) }
    }

    /// Takes `cost` from the budget, unless less than that is left.
    #[inline]
    fn spend(&self, cost: usize) -> bool {
        let Some(left) = self.budget.get().checked_sub(cost) else { return false };
        self.budget.set(left);
        true
    }

    fn cache(&self) -> &EvaluationCache<'a> {
        self.cache.get_or_init(Box::default)
    }

    /// Finds all the selector's names in one pass.
    #[cold]
    fn find_cached(&self, name: &[u8]) -> FoundValue<'a> {
        let found = self.cache().found.get_or_init(|| {
            let mut wanted = HashMap::default();
            self.selector.visit(&mut |expression| {
                wanted.extend(expression.field().and_then(MessageField::key).map(|name| (name, None)));
            });
            let note = |(name, value)| {
                // Of two fields with one name, the first counts.
                if let Some(unset @ None) = wanted.get_mut(name) {
                    *unset = Some(value);
                }
            };
            if self.dialect == Dialect::AmqpSql {
                self.input.application_properties().for_each(note);
            } else {
                self.headers.iter().map(|(name, value)| (name, Scalar::of(value))).for_each(note);
            }
            wanted
        });
        *found.get(name)?
    }

    #[cold]
    fn cached_number(&self, text: &'a [u8]) -> Option<Number> {
        *self.cache().numbers.borrow_mut().entry(text).or_insert_with(|| Number::read(text))
    }

    /// Matches `text`, the value of `operand`, in one pass against all the selector's patterns for the same field.
    #[cold]
    fn cached_match(&self, operand: &Expression, text: &[u8], pattern: &'a LikePattern) -> Option<bool> {
        let mut matches = self.cache().matches.borrow_mut();
        if !matches.contains_key(&ptr::from_ref(pattern)) {
            let patterns = match operand {
                Expression::Field(field) => self.selector.patterns_for(field),
                _ => vec![pattern],
            };
            let results = like::match_all(&patterns, text);
            matches.extend(patterns.into_iter().map(ptr::from_ref).zip(results));
        }
        matches.get(&ptr::from_ref(pattern)).copied()
    }
}

/// `OR` is decided by the first true term, and `AND` by the first false one. Failing that, unknown spreads.
#[inline]
fn decided_by<T>(
    decisive: bool,
    terms: impl IntoIterator<Item = T>,
    truth: impl Fn(T) -> Option<bool>,
) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for term in terms {
        match truth(term) {
            Some(known) if known == decisive => return Some(decisive),
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}
