//! The search, for `crashsim`. Everything here is private to that package.

use std::collections::BTreeMap;
use std::time::Duration;

use pmwal::Region;
use pmwal::explore::{Check, Failure, Report, Violation};
use pmwal::internal::{self, Access, Ack, Case, Crash, Event, Fault, Loss, Subject};
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Seed, big_integer};
use crate::errors::{CHECK_ERROR, INVALID_ARGUMENT, to_py};
use crate::promise::{Lent, values};
use crate::region::{PyRegion, shape};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("_Panic", module.py().get_type::<PanicException>())?;
    module.add_function(wrap_pyfunction!(_search, module)?)?;
    module.add_function(wrap_pyfunction!(_replay, module)?)?;
    module.add_function(wrap_pyfunction!(_violation, module)?)?;
    module.add_function(wrap_pyfunction!(_is_scheduled, module)?)?;
    module.add_function(wrap_pyfunction!(_before_acquire, module)?)?;
    module.add_function(wrap_pyfunction!(_before_atomic, module)?)?;
    module.add_function(wrap_pyfunction!(_released, module)?)?;
    module.add_function(wrap_pyfunction!(_blocked, module)?)
}

/// The attributes of `crashsim._search.job.Job`.
#[derive(FromPyObject)]
struct Job<'py> {
    program: Bound<'py, PyAny>,
    recover: Bound<'py, PyAny>,
    setup: Option<Bound<'py, PyAny>>,
    resume: Option<Bound<'py, PyAny>>,
    size: Bound<'py, PyAny>,
    model: String,
    crashes: usize,
    process_crashes: bool,
    schedules: Option<usize>,
    seed: Seed,
    max_runs: Option<u64>,
    max_seconds: Option<f64>,
    timeout: Option<f64>,
    /// The message of an exception that rejects a state, or None for one that ends the search.
    describe: Bound<'py, PyAny>,
    /// Raises if what a function returned shows that it did not do its work.
    check_result: Bound<'py, PyAny>,
}

impl Job<'_> {
    fn check(&self) -> PyResult<Check<'static>> {
        let time = |seconds: Option<f64>| {
            seconds
                .and_then(|s| Duration::try_from_secs_f64(s).ok())
                .unwrap_or(Duration::MAX)
        };
        let (size, model) = shape(&self.size, &self.model)?;
        let check = Check::new(size)
            .model(model)
            .crashes(self.crashes)
            .process_crashes(self.process_crashes)
            .seed(self.seed.0)
            .max_runs(self.max_runs.unwrap_or(u64::MAX))
            .max_time(time(self.max_seconds))
            .timeout(time(self.timeout));
        Ok(match self.schedules {
            Some(schedules) => check.schedules(schedules),
            None => check,
        })
    }

    fn fault(&self, error: PyErr) -> Fault {
        let message = self.describe.call1((error.value(self.describe.py()),));
        match message.and_then(|message| message.extract::<Option<String>>()) {
            Ok(Some(message)) => Fault::Wrong(internal::cause(message, Box::new(error))),
            Ok(None) => stop(error),
            Err(failure) => stop(failure),
        }
    }

    fn call(&self, role: &str, function: &Bound<'_, PyAny>, mem: &Region) -> Result<(), Fault> {
        let returned = function.call1((PyRegion::from(mem.clone()),));
        self.check_result(role, returned.map_err(stop)?)
    }

    fn judge(&self, mem: &Region, acked: &[Ack], resumes: bool) -> Result<(), Fault> {
        let py = self.recover.py();
        py.check_signals().map_err(stop)?;
        let mem = Bound::new(py, PyRegion::from(mem.clone())).map_err(stop)?;
        let judged = self.recover.call1((&mem, values(py, acked).map_err(stop)?));
        let mut returned = ("recover", judged.map_err(|error| self.fault(error))?);
        if let Some(resume) = self.resume.as_ref().filter(|_| resumes) {
            internal::begin_resume(mem.get().region().map_err(stop)?);
            let resumed = resume.call1((&mem, returned.1));
            returned = ("resume", resumed.map_err(|error| self.fault(error))?);
        }
        self.check_result(returned.0, returned.1)
    }

    fn check_result(&self, role: &str, returned: Bound<'_, PyAny>) -> Result<(), Fault> {
        if !returned.is_none() {
            self.check_result.call1((role, returned)).map_err(stop)?;
        }
        Ok(())
    }
}

fn stop(error: PyErr) -> Fault {
    Fault::Stop(internal::cause(String::new(), Box::new(error)))
}

/// A job under way.
struct Calls<'py> {
    job: Job<'py>,
    lent: Lent,
}

impl<'py> Calls<'py> {
    /// Runs `work`. Whatever it concluded is void if a promise has changed.
    fn during<T>(
        job: Job<'py>,
        work: impl FnOnce(&Check<'_>, &mut Self) -> Result<T, Failure>,
    ) -> PyResult<Result<T, Failure>> {
        let (py, check, lent) = (job.program.py(), job.check()?, Lent::default());
        let mut calls = Self { job, lent };
        let outcome = work(&check, &mut calls);
        if !matches!(outcome, Err(Failure::Program(_))) {
            calls.lent.update(py, &[])?;
        }
        Ok(outcome)
    }
}

impl Subject for Calls<'_> {
    fn setup(&mut self, mem: &Region) -> Result<(), Fault> {
        (self.job.setup.as_ref()).map_or(Ok(()), |setup| self.job.call("setup", setup, mem))
    }

    fn program(&mut self, mem: &Region) -> Result<(), Fault> {
        self.job.call("program", &self.job.program, mem)
    }

    fn recover(&mut self, mem: &Region, acked: &[Ack], resumes: bool) -> Result<(), Fault> {
        let outcome = self.job.judge(mem, acked, resumes);
        if !matches!(outcome, Err(Fault::Stop(_))) {
            (self.lent.update(self.job.recover.py(), acked)).map_err(stop)?;
        }
        outcome
    }
}

/// Calls `interrupt` from the watchdog's thread.
fn interrupter(interrupt: &Py<PyAny>) -> impl Fn() + Sync {
    move || {
        Python::attach(|py| {
            if let Err(error) = interrupt.call0(py) {
                error.write_unraisable(py, None);
            }
        });
    }
}

/// The fields of a report, or those of a violation, which have a "case".
#[pyfunction]
fn _search<'py>(job: Job<'py>, interrupt: Py<PyAny>) -> PyResult<Bound<'py, PyDict>> {
    let py = job.program.py();
    let interrupt = interrupter(&interrupt);
    match Calls::during(job, |check, calls| {
        internal::search(check, calls, &interrupt)
    })? {
        Ok(report) => report_fields(py, report),
        Err(Failure::Violation(violation)) => violation_fields(py, *violation),
        Err(failure) => Err(error(failure)),
    }
}

/// A clock, whether the power fails, and the words that keep an older value.
type CrashFields = (u64, bool, BTreeMap<usize, u64>);

/// The fields of a violation, if the case still gives one.
#[pyfunction]
fn _replay<'py>(
    job: Job<'py>,
    interrupt: Py<PyAny>,
    case: (Vec<usize>, Vec<CrashFields>, bool),
) -> PyResult<Option<Bound<'py, PyDict>>> {
    let (py, (schedule, crashes, resumes)) = (job.program.py(), case);
    let crash = |(clock, is_power, words): CrashFields| Crash {
        clock,
        loss: if is_power { Loss::Power } else { Loss::Process },
        words,
    };
    let case = Case {
        schedule,
        crashes: crashes.into_iter().map(crash).collect(),
        resumes,
    };
    let found = Calls::during(job, |check, calls| {
        internal::replay(check, calls, &interrupter(&interrupt), &case)
    })?;
    (found
        .map_err(error)?
        .map(|violation| violation_fields(py, violation)))
    .transpose()
}

/// The fields of the violation that `crashed` shows, if `judge` still fails on it. `lives` are the
/// regions since the power cut before, each with the clock of its crash. `judge(mem)` returns the
/// error of a recovery, with its message, or None.
#[pyfunction]
fn _violation<'py>(
    lives: Vec<(PyRef<'py, PyRegion>, u64)>,
    crashed: &PyRegion,
    is_power: bool,
    judge: &Bound<'py, PyAny>,
) -> PyResult<Option<Bound<'py, PyDict>>> {
    let lives = lives
        .iter()
        .map(|(mem, clock)| Ok((mem.region()?.clone(), *clock)));
    let lives = lives.collect::<PyResult<Vec<_>>>()?;
    let ask = |mem| {
        let failure: Option<(Bound<'py, PyAny>, String)> =
            judge.call1((PyRegion::from(mem),))?.extract()?;
        Ok(failure.map(|(error, text)| internal::cause(text, Box::new(PyErr::from_value(error)))))
    };
    let mut interruption: Option<PyErr> = None;
    let mut judged = |mem| match interruption {
        None => ask(mem).unwrap_or_else(|error| {
            interruption = Some(error);
            None
        }),
        Some(_) => None,
    };
    let loss = if is_power { Loss::Power } else { Loss::Process };
    let found = internal::violation(&lives, (crashed.region()?, loss), &mut judged);
    interruption.map_or(Ok(()), Err)?;
    (found
        .map_err(to_py)?
        .map(|found| violation_fields(judge.py(), found)))
    .transpose()
}

/// Whether the caller is a thread of `run_threads`.
#[pyfunction]
fn _is_scheduled() -> bool {
    internal::is_active()
}

/// Lets another scheduled thread run before the caller takes this lock.
#[pyfunction]
fn _before_acquire(lock: u64) {
    internal::step_to(Access::Acquire(lock));
}

/// Lets another scheduled thread run before the caller reads or changes this atomic cell.
#[pyfunction]
fn _before_atomic(cell: u64, changes: bool) {
    internal::step_to(if changes {
        Access::WriteCell(cell)
    } else {
        Access::ReadCell(cell)
    });
}

/// Tells the scheduled threads that a lock is free.
#[pyfunction]
fn _released(lock: u64) {
    internal::released(lock);
}

/// Waits until another scheduled thread has released a lock.
#[pyfunction]
fn _blocked() {
    internal::blocked_until_release();
}

fn original(cause: internal::Cause) -> PyErr {
    let message = cause.to_string();
    let error = internal::original(cause).and_then(|error| error.downcast().ok());
    error.map_or_else(|| CHECK_ERROR.new_err(message), |error| *error)
}

fn error(failure: Failure) -> PyErr {
    match failure {
        Failure::Program(cause) => original(cause),
        Failure::InvalidArgument(message) => INVALID_ARGUMENT.new_err(message),
        other => CHECK_ERROR.new_err(other.to_string()),
    }
}

fn report_fields(py: Python<'_>, report: Report) -> PyResult<Bound<'_, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("_text", report.to_string())?;
    fields.set_item("model", report.model.to_string())?;
    fields.set_item("exhaustive", report.exhaustive)?;
    fields.set_item("bound", report.bound)?;
    fields.set_item("assumptions", report.assumptions)?;
    fields.set_item("warnings", report.warnings)?;
    let useless = report
        .useless
        .into_iter()
        .map(|u| (u.operation, u.source, u.useless, u.calls));
    fields.set_item("useless", Vec::from_iter(useless))?;
    fields.set_item("runs", report.runs)?;
    fields.set_item("images", big_integer(py, &report.images)?)?;
    fields.set_item("total_images", big_integer(py, &report.total_images)?)?;
    fields.set_item("crash_points", report.crash_points)?;
    fields.set_item("crashes", report.crashes)?;
    fields.set_item("schedules", report.schedules)?;
    fields.set_item("all_schedules", report.all_schedules)?;
    fields.set_item("all_states", report.all_states)?;
    fields.set_item("seconds", report.elapsed.as_secs_f64())?;
    Ok(fields)
}

fn violation_fields(py: Python<'_>, violation: Violation) -> PyResult<Bound<'_, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("text", violation.to_string())?;
    fields.set_item("model", internal::model(&violation).to_string())?;
    fields.set_item("advice", violation.advice())?;
    let (cause, case, acked, timeline) = internal::parts(violation);
    fields.set_item("cause", original(cause).into_value(py))?;
    fields.set_item("acked", values(py, &acked)?)?;
    let crash = |crash: Crash| (crash.clock, crash.loss == Loss::Power, crash.words);
    let crashes = Vec::from_iter(case.crashes.into_iter().map(crash));
    fields.set_item("case", (case.schedule, crashes, case.resumes))?;
    let event = |e: Event| {
        let survived = Vec::from_iter(e.survived.iter().map(|&(offset, _)| offset));
        let (kind, source) = (e.kind.name(), e.source.to_string());
        (
            kind,
            e.thread,
            e.range.start,
            e.range.len(),
            source,
            e.run,
            e.lost,
            survived,
        )
    };
    fields.set_item(
        "events",
        Vec::from_iter(timeline.events.into_iter().map(event)),
    )?;
    Ok(fields)
}
