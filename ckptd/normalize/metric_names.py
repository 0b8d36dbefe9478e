"""What a metric's name says: which way is better, and on what data it was measured."""

import re
from functools import lru_cache
from typing import Literal

Mode = Literal["min", "max"]


def words(table: str) -> frozenset[str]:
    return frozenset(table.split())


LOWER_IS_BETTER = words("""
    loss losses error err mse rmse mae mape nll ppl perplexity wer cer der eer ter fid kid fvd fad
    lpips bpd bpc bpb epe mpjpe chamfer""")
HIGHER_IS_BETTER = words("""
    acc accuracy acc1 acc5 top1 top5 f1 auc auroc ap map map50 iou miou dice psnr ssim bleu rouge
    meteor cider precision prec recall ndcg mrr reward fitness sdr sisdr snr pesq stoi r2 mcc""")
VALIDATION = words("val valid validation eval dev cv")
TEST = words("test")
TRAINING = words("train training")
_EXTREME = {"min": words("min minimum lowest"), "max": words("max maximum highest")}
SO_FAR = words("best") | _EXTREME["min"] | _EXTREME["max"]
# These measure something other than how good the network is.
NO_QUALITY = words("""
    lr time runtime second seconds sec speed throughput fps memory mem length len norm epoch epochs
    samples steps tokens size count num std""")
MAIN_LOSS = "val_loss"
NAMELESS = "unnamed score"
# The best value so far of a ReduceLROnPlateau, signed so that lower is better.
PLATEAU = "plateau scheduler"
# The standing of a name that has no data split in it, and that from which it has no direction.
BARE, UNKNOWN = 4, 5


@lru_cache(maxsize=1024)
def _words_of(name: str) -> frozenset[str]:
    tokens = re.findall(
        r"(?:val|test|train)(?=loss|acc|err)|[a-z]+\d*",
        re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower(),
    )
    return frozenset((*tokens, *(token.rstrip("0123456789") for token in tokens)))


def direction(name: str) -> Mode | None:
    """Lower wins a clash, since `dice_loss` and `top1_error` are a loss and an error."""
    found = _words_of(name)
    if found & LOWER_IS_BETTER:
        return "min"
    return "max" if found & HIGHER_IS_BETTER else None


def is_best_so_far(name: str) -> bool:
    return bool(_words_of(name) & SO_FAR)


def is_record_score(name: str) -> bool:
    """Whether it is a score's best so far: `best_acc` or `max_acc`, but not `best_train_loss`."""
    found = _words_of(name)
    is_best = "best" in found or bool((mode := direction(name)) and found & _EXTREME[mode])
    return is_best and not found & (TRAINING | NO_QUALITY)


def is_of_training(name: str) -> bool:
    return bool(_words_of(name) & TRAINING)


def is_held_out(name: str) -> bool:
    return bool(_words_of(name) & (VALIDATION | TEST))


def standing(name: str) -> int | None:
    """How fit a recorded metric is to choose the best by: 0 is fittest, and None is unfit."""
    found = _words_of(name)
    if found & (TRAINING | SO_FAR):
        return None
    if direction(name) is None:
        if found & NO_QUALITY:
            return None
        return UNKNOWN if is_held_out(name) else UNKNOWN + 1 + name.startswith(NAMELESS)
    is_loss = bool(found & {"loss", "losses"})
    if found & VALIDATION:
        return 0 if is_loss else 1
    if found & TEST:
        return 2 if is_loss else 3
    # A bare loss is the last training batch's; a bare error rate or accuracy is a held-out score.
    return None if is_loss else BARE


def is_logged_score(name: str) -> bool:
    """A log holds much else, so there a name must say that it is a score of a whole validation."""
    place = standing(name)
    is_named = place is not None and (place <= UNKNOWN or "score" in _words_of(name))
    return is_named and not _words_of(name) & {"step", "batch", "iter"}


def spelled_alike(stated: str, name: str) -> bool:
    """Whether a setting such as `metric_for_best_model="wer"` means the metric of this name."""
    one, other = _words_of(stated), _words_of(name)
    return stated == name or (bool(one) and one <= other and other - one <= VALIDATION)
