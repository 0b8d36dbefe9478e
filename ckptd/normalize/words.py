"""What trainers call things inside their checkpoints. Knowledge of a new trainer goes here."""

import re
from functools import lru_cache
from typing import Any

from ckptd.normalize.metric_names import HIGHER_IS_BETTER, LOWER_IS_BETTER, SO_FAR, TEST, VALIDATION
from ckptd.normalize.metric_names import words as _table

_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_UNSPLIT = re.compile(r"[a-z]+\d*")


@lru_cache(maxsize=4096)
def _tokens(key: str) -> frozenset[str]:
    return frozenset(token.lower() for token in _TOKEN.findall(key))


def tokens(key: Any) -> frozenset[str]:
    """The words of a key: `netG_A2` gives net, g and a."""
    return _tokens(key[:200]) if isinstance(key, str) else frozenset()


def spellings(key: str) -> frozenset[str]:
    """The words, and also those that case or a digit would split, such as mIoU and f1."""
    return tokens(key) | frozenset(_UNSPLIT.findall(key[:200].lower()))


# Parts

FILLER = _table(
    "state states dict dicts statedict sd ckpt checkpoint pytorch diffusion safetensors bin"
)
PLAIN_NETWORK = _table("model models net nets network module params parameters weights pipeline")
GENERATOR = _table("g gen generator netg")
ADVERSARY = _table("d dis disc discr discriminator discriminators netd mpd msd mrd")
AUXILIARY = ADVERSARY | _table(
    "teacher target targ loss criterion lpips perceptual ref reference scaler "
    "normalizer norm rms augment amp metric metrics callback callbacks"
)
# Auxiliary only beside the network that it is an earlier state of.
EARLIER = _table("best old prev")
EMA = _table("ema swa avg averaged average shadow polyak")
# A key that marks each wrapper (torch's AveragedModel, ema-pytorch), and its network's prefix.
AVERAGE_WRAPPERS = {"n_averaged": "module.", "initted": "ema_model."}
NETWORK = (
    PLAIN_NETWORK
    | GENERATOR
    | ADVERSARY
    | EMA
    | _table("actor critic policy encoder decoder backbone student teacher unet vae lora adapter")
)
OPTIMIZER = _table("opt optim optims optimizer optimizers optimiser optimisers adam adamw sgd")
MOMENTS = _table("exp_avg exp_avg_sq momentum_buffer square_avg max_exp_avg_sq exp_inf")
RANDOM = _table("rng random seed seeds")
RANDOM_STATE_KEYS = _table("python numpy cpu")
NOT_WEIGHTS = RANDOM | _table(
    "scheduler schedulers sched scaler scalers loops metrics history results outputs predictions "
    "dataloader dataset sampler batch replay grads gradients activations"
)
PARAMETER = _table(
    "weight weights bias biases w b kernel gamma beta running lora wte wpe emb embed theta param"
)
# The only key in an adapter of prompt tuning.
SOFT_PROMPT = "prompt_embeddings"
DATA = _table(
    "x y label labels target targets image images input inputs data features feats logits "
    "preds predictions scores ids edge obs actions rewards tokens"
)
FILE_SUFFIXES = _table("jpg jpeg png bmp tif tiff webp wav flac mp3 mp4 avi npy npz txt nii gz pt")
WRAPPER_SEGMENTS = (
    "_orig_mod",
    "_fsdp_wrapped_module",
    "_fpw_module",
    "_checkpoint_wrapped_module",
)
# One of the files that Hugging Face splits weights into: its stem, number, total and suffix.
SHARD_NAME = re.compile(r"(.*)-([0-9]{1,9})-of-([0-9]{1,9})(\.\w+)")
# What torch.distributed.checkpoint puts before the name of one rank's safetensors file.
RANK_PREFIX = re.compile(r"(?<![^/])shard-(\d{5})-(?=[^/]*\Z)")
# A value above 1 under one of these says that the file holds one rank's share of the network.
PARALLEL_SIZES = ("mp_world_size", "tensor_model_parallel_size", "pipeline_model_parallel_size")
# A packed layer, such as a quantized LSTM's. Only torch can rebuild it, but it is whole.
SCRIPT_OBJECT = "torch.ScriptObject"
# Flat buffers of Megatron and ZeRO, whose padding comes from `torch.empty`.
PADDED = ("*optimizer.distributed.*bucket_idx_*", "*/fp32_flat_groups/*")
POSITION = _table("step steps iter iters iteration epoch epochs ep e it")

# In order of preference.
CONFIG_KEYS = (
    *("config", "cfg", "hyper_parameters", "hparams", "hyperparameters", "hyperparams", "args"),
    *("train_args", "training_args", "train_config", "configs", "configuration", "conf", "opt"),
    *("opts", "options", "hps", "settings", "flags", "model_config", "model_args", "model_cfg"),
    *("net_config", "adapter_config", "ds_config", "params"),
)

# A file of this name lists the values of the settings that several runs try.
SWEEP = _table("sweep sweeps grid search")

# Progress

STEP_KEYS = (
    *("global_step", "global_steps", "current_step", "optimizer_step", "train_step", "step"),
    *("training_step", "step_num", "cur_step", "completed_steps", "iteration", "iter", "iter_num"),
    *("n_iter", "niter", "itr", "global_iter", "global_iteration", "current_iter", "cur_iter"),
    *("current_iteration", "num_updates", "num_timesteps", "steps", "iters", "it", "ss_steps"),
)
EPOCH_KEYS = (
    *("epoch", "global_epoch", "current_epoch", "cur_epoch", "epoch_num", "epoch_idx"),
    *("epochs_run", "epochs_trained", "ss_epoch"),
)
# Keys under which a trainer keeps its loop's own variables.
HOLDERS = _table(
    "state trainer train training reporter meta metadata extra extras progress engine runner "
    "info infos iterator loop status counters stats client app timestamp early stopping stopper"
)

# Scores

SCORE = LOWER_IS_BETTER | HIGHER_IS_BETTER | _table("per score metric elbo kl")
SCORE_GROUPS = _table("metrics metric scores results losses stats logs performance")
HELD_OUT = VALIDATION | TEST
# Under these, a flat name such as `class_weights` or `running_loss` is no network's parameter.
SETTINGS = _table("config cfg conf args hyper hparams hyperparameters options opt opts settings")
STATISTICS = HELD_OUT | SCORE | SCORE_GROUPS | _table("meter evaluator train training trainer")
NOT_A_SCORE = _table(
    "lr learning scale scaler weight weights coef coeff lambda factor runtime second seconds time "
    "unixtime interval freq frequency every step steps epoch epochs iter iteration iters size "
    "batch num count patience threshold ratio split fraction seed flos tokens decay idx index"
)
# A record so far, which is not the checkpoint's own score.
RECORD = _table("prev previous kth") | SO_FAR
POINTER = _table("best last latest")
NOT_A_POINTER = _table("kth metric mode criterion monitor time date activation layer")
PATH_WORDS = _table("path checkpoint ckpt model file filename dir name")

# Globs for the files of a Hugging Face tokenizer or processor.
TOKENIZER_FILES = (
    *("tokenizer*", "*tokens*.json", "vocab*", "merges.txt", "bpe.codes", "*.spm", "*.tiktoken"),
    *("*piece*.model", "chat_template*", "*processor*.json", "tokenization*.py", "*processing*.py"),
)
