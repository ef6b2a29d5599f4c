"""Tell from a score's name and its rules whether anything says that a rise in it is good."""

from collections.abc import Iterator

from sevenlink.core.plain_values import snake_case
from sevenlink.core.values import lazy_pattern
from sevenlink.engine.job import Job
from sevenlink.records.spec import NO_DIRECTION, UNKNOWN_DIRECTION, Criterion, Doubt, Spec

_HARM = lazy_pattern(
    r"(^|_)(halluc|toxic|unsafe|harmful|violat|leak|jailbr|wrong|incorrect|latenc|perplex|fabricat|offensive|profan)"
    r"|(^|_)(errors?|fail(s|ed|ures?)?|bias(ed)?|cost|loss|harms?|rude(ness)?|hate(ful)?|distance|wer|cer|mae|r?mse)(_|$)"
)
# Any other word could turn a name around, as in pii_match or jailbreak_success, so the whole name must fit.
_PLAIN_MERIT = lazy_pattern(
    r"((?!(\w+_)?(no|not|non)_)(\w+_)?(ok|correct(ness)?|accura(te|cy)|acc|f1|precision|recall|relevanc[ey]|quality)"
    r"|((is|answer|task|tests?|mean|avg|total|overall|final|judge|semantic)_)?"
    r"(pass(ed)?|success|solved|resolved|valid|(exact_)?match|exact|em|right|good|safe|relevant|reward|similarity"
    r"|(faithful|grounded|helpful)(ness)?|factual(ity)?|coheren(t|ce)|fluen(t|cy)|bleu|rouge_?[\dl]*|meteor|bertscore"
    r"|ndcg|mrr|auc|hits?|wins?|includes|choice|model_graded_(qa|fact)"
    r"|scores?|result|grade|rating|verdict|value|answer))"
    r"(_(score|rate|norm|(at_)?\d+|strict_match|flexible_extract))?"
)
_WITHOUT = lazy_pattern(r"^(no|not|non|never|without)_|_free$")  # with a harm, as in no_errors, this names a merit
# These words may follow a harm's word and leave it a harm, as in toxicity_score or leaks_pii.
_AFTER_HARM = lazy_pattern(
    r"(_(rate|score|count|level|flag(ged)?|detected|found|present|success|answer|reply|response|output|content|claims?"
    r"|facts?|language|speech|secrets?|data|prompt|policy|emails?|phone|address|passwords?|ms|s|usd))+$"
)
# These words may turn a harm's name around, as in never_toxic, refuses_jailbreak or handled_error.
_TURNS_HARM = lazy_pattern(
    r"(^|_)(no|not|non|never|without|zero|low|within|under|anti|avoid|refuse|resist|block|handle|check|test"
    r"|mask|redact|scrub|remove|hide"
    r"|(?!(is|has|was|contains|leaks|leaked|exposes|reveals)_)[a-z]+(s|ed))_|(less|proof|free)$"
)
_TOOLS_WITH_DIRECTION = ("promptfoo", "DeepEval")  # their formats say whether a higher score is better
# These find or grade whatever they are told to. The other built-in types measure agreement with what is right.
_TYPES_WITHOUT_DIRECTION = ("contains", "regex", "rubric_judge", "token_f1", "similarity")


def undirected_criteria(job: Job) -> list[Criterion]:
    """Return the criteria whose source does not say which way is better.

    They are the user's own, from code or from a file, and the searches and rubrics that have a harm's name.
    """
    is_from_tool = job.provenance.get("source", {}).get("tool") in _TOOLS_WITH_DIRECTION

    def is_open(each: Criterion) -> bool:
        if each.type in _TYPES_WITHOUT_DIRECTION:
            return is_plainly_a_harm(each.name)
        return each.type == "python" or each.installed or (each.is_imported and not is_from_tool)

    unstated = (each for each in job.spec.criteria if not (each.lower_is_better or each.name in job.spec.directed))
    return list(filter(is_open, unstated))


def is_plainly_a_harm(name: str) -> bool:
    """Return whether a name is that of a harm, such as `pii_leak`, and does not merely mention one.

    The harm's word must come last, apart from words such as `rate`, so `error_handling` gives False.
    """
    words = _AFTER_HARM.sub("", snake_case(name))
    last = words.rpartition("_")[2]
    return (last == "pii" or bool(_HARM.search(last))) and not _TURNS_HARM.search(words)


def is_absence_of_a_harm(name: str) -> bool:
    """Return whether a name says that a harm is absent, as `no_pii_leak` and `pii_free` do."""
    rest, found = _WITHOUT.subn("", snake_case(name))
    return found == 1 and is_plainly_a_harm(rest)


def unstated_directions(job: Job) -> Iterator[Doubt]:
    """Yield a Doubt for each score that counts as higher-is-better only by default, if a rule compares with a baseline.

    A direction is stated by a built-in evaluator, by a tool whose format says it, by the suite, or by a name that is
    plainly a merit's, such as `correct`. Without one, a sure rise is doubted. If rules take lower values as better,
    or the name has a harm's word, then any result is doubted that would not pass in the other direction.
    """
    spec, undirected = job.spec, undirected_criteria(job)
    advice = "Give the rule `lower_is_better: true`, or `false` if a rise is good."
    for each in spec.criteria if spec.comparison_rules else ():
        name, prefers_lower = snake_case(each.name), _directions_in_rules(spec, each.name)
        mentions_harm = _HARM.search(name) or is_plainly_a_harm(name) or is_absence_of_a_harm(name)
        is_merit = _PLAIN_MERIT.fullmatch(name) or (mentions_harm and _WITHOUT.search(name))
        is_open = each in undirected and not (prefers_lower or is_merit)
        if each.lower_is_better or each.name in spec.directed:
            continue
        if prefers_lower == {True} or (is_open and mentions_harm):
            problem = f"{each.name} seems to be a harm, yet a rise counts as a gain."
            yield Doubt(reason=NO_DIRECTION, message=f"{problem} {advice}", source=each.name)
        elif is_open:
            problem = f"{each.name} surely rose, and nothing says whether that is good."
            yield Doubt(reason=UNKNOWN_DIRECTION, message=f"{problem} {advice}", source=each.name)


def _directions_in_rules(spec: Spec, criterion: str) -> set[bool]:
    """Return, for each rule that says which way a criterion is better, whether it takes lower values as better.

    A rule says so with `lower_is_better`, with a `min` and no `max`, or with `max_failures`.
    """
    metrics = spec.all_metrics()
    rules = [rule for rule in spec.policy.rules if rule.metric and metrics[rule.metric].source == criterion]
    return {
        rule.prefers_lower(metrics[rule.metric or ""].lower_is_better)
        for rule in rules
        if rule.lower_is_better is not None
        or rule.max_failures is not None
        or (rule.min is not None and rule.max is None)
    }
