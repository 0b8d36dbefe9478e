"""What trainers call things in file and directory names. All such knowledge is here."""

import re

from ckptd.normalize.metric_names import (
    HIGHER_IS_BETTER,
    LOWER_IS_BETTER,
    TEST,
    TRAINING,
    VALIDATION,
    words,
)

# Words that say what the number beside them is.
STEP = words("""
    step steps globalstep iter iters iteration iterations it itr update updates upd timestep
    timesteps kimg""")
EPOCH = words("epoch ep e epo")
RANK = words("rank ranks shard part of tp pp mp dp gpu proc worker consolidated")
SCORE = LOWER_IS_BETTER | HIGHER_IS_BETTER | words("score metric val valid")
DATA_SPLIT = VALIDATION | TEST | TRAINING
SCORE_QUALIFIER = DATA_SPLIT | SCORE | words("best avg mean total")
IDENTITY = words("""
    fold folds kfold cv split seed seeds sd run trial exp experiment version v ver id job try
    attempt rep repeat replica member ensemble expert client node task stage phase level
    layer layers block blocks depth width size dim dims hidden heads channels res resolution scale
    x lr wd bs batchsize decay dropout drop alpha beta betas gamma lambda sigma eps noise temp
    temperature sparsity ratio rate k n top shot shots class classes subject patient len length
    bit bits int fp bf epochs qp quality pct percent pruned horizon snr bpp""")
# Before a word for a position, these make it a setting: `warmup_steps_500`.
SETTING = words("warmup max num n decay accum accumulation every patience inner unroll")
# Consecutive numbers after these count things, though others may be steps.
INDEXED = words("agent agents player robot env")
USUAL_SEEDS = frozenset({42, 123, 777, 1234, 1337, 3407, 12345, *range(2020, 2031)})
# A count that needs more to show that it is a position: `e3_s1200` is one, `batch_32` is not.
COUNT = words("batch batches ba b s i samples tokens")

# Words that say what a file is.
SAVE = words("checkpoint checkpoints ckpt ckpts ckp chkpt chkpnt chk cpt snapshot snap weights")
GENERIC = SAVE | words("""
    model models net nets network weight params state states dict pytorch torch save saves saved
    global full""")
MODEL = words("model net network params state policy actor agent generator")
NETWORK_ROLE = words("""
    g gen generator netg d dis disc discriminator netd do dur mpd msd actor critic policy value q qf
    target encoder enc decoder dec head backbone classifier teacher student a b ab ba""")
MAIN_ROLE = words("g gen generator netg")
TRAINING_STATE = words("""
    optim optims optimizer optimizers optimiser opt adam scheduler schedulers sched lr scaler amp
    rng random trainer training train meta metadata info extra args index""")
# A directory of such a name holds a part of each save, or else one run of a sweep.
PART_OR_RUN = words("adam amp full d g q")
AVERAGED = words("ema swa")
PART = GENERIC | NETWORK_ROLE | TRAINING_STATE | AVERAGED
BEST = words("best")
LAST = words("last latest current recent resume")
MARKER = BEST | LAST | words("final interrupted")
RESULT = words("""
    eval evals evaluation result results sample samples pred preds prediction predictions output
    outputs feature features embedding embeddings activation activations logits data dataset cache
    processed rollout rollouts buffer replay images vis log logs readme notes episodes detections
    confusion bbox segm""")
# The rest also name directories that hold whole runs.
ONLY_RESULT = RESULT - words("log logs output outputs results")
NOT_WEIGHTS = words("grad grads gradient gradients masks fisher")
AVERAGE = words("swa avg ave average averaged averaging soup")
EXPORT = words("export exported merged quantized traced scripted torchscript jit")
# With the words above, these name a directory that belongs to the run around it.
COPY_FOLDER = words("backup backups bak copy keep kept archive archived milestones")
EXPORT_FOLDER = COPY_FOLDER | words("exports hf pretrained adapter inference")
DUPLICATE = re.compile(r"(?i)\([0-9]+\)|(?<![a-z])(?:copy|backups?|bak)(?![a-z])|\.(?:old|orig)\Z")

# What the members of a save say about it.
OPTIMIZER = words("optim optims optimizer optimizers optimiser")
STATE_FOLDER = OPTIMIZER | words("state states")
RESUMING = words("scheduler schedulers sched rng random trainer")
FINISHED = words("done success complete completed finished commit committed ok")
# A marker, after the name of the save if it lies beside it.
UNFINISHED = re.compile(
    r"(?i)(.*?)[-_.]*(?:is[-_])?(?:unfinished|incomplete|in[-_]?progress)(?:\.txt)?"
)
PROCESS = words("rank")
RANKS_IN_NAME = re.compile(
    r"(?i)(?:rank|shard)[-_]?[0-9]+[-_]?(?:of|world_?size)[-_=]?([0-9]{1,9})"
    r"|world_?size[-_=]?([0-9]{1,9})[-_]rank"
)
REPLICA_IN_NAME = re.compile(r"(?:zero_pp|dp)_rank_?[0-9]")
# A numbered directory named by these words that has the first file is whole only with the second.
COMPANIONS = ((("checkpoint",), "training_args.bin", "trainer_state.json"),)

CHECKPOINT_SUFFIXES = words(".pt .pth .ckpt .safetensors .th .distcp .pth.tar .pt.tar .ckpt.tar")
STATE_SUFFIXES = words(".json .yaml .yml")
# Never opened, and not even looked at with stat.
IGNORED_SUFFIXES = words("""
    png jpg jpeg gif bmp tif tiff webp svg pdf wav flac mp3 ogg mp4 avi mov mkv webm ply obj npy
    npz h5 hdf5 csv tsv jsonl parquet arrow log out err html css js md py pyc ipynb sh so c cpp cu
    h xml onnx wandb lock""")
# Of those, the formats in which other libraries save models.
UNREAD_SUFFIXES = words("h5 hdf5 npz npy onnx")
# Formats that hold nothing but models.
MODEL_SUFFIXES = words(".keras .onnx .gguf .pdparams .tflite .caffemodel .flax")
HOLDS_SAVES = SAVE | words("models saves")
LOG_DIRECTORIES = words("log logs wandb tensorboard tb")
# Installed packages, whose `.pth` files are lists of paths and whose weights are not the user's.
PACKAGE_DIRECTORIES = words("site-packages dist-packages node_modules")
TEMPORARY_SUFFIXES = words("tmp temp part partial incomplete crdownload filepart swp")

SETUP_FILES = ("setup", "config.txt", "args.txt", "hparams.yaml", "args.yaml", "config.yaml")
# Files that make a directory something to load as a whole, and the weights that they go with.
BUNDLE_FILES = words("config.json adapter_config.json generation_config.json trainer_state.json")
BUNDLE_WEIGHTS = ("model.safetensors", "model-0", "pytorch_model", "adapter_model.")
DISTRIBUTED_METADATA = ".metadata"
DISTRIBUTED_SHARD = ".distcp"
# How the name of a distributed save's main file ends, and how those of its other files do.
RANK_FILES = {DISTRIBUTED_METADATA: ".distcp", "_model_states.pt": "_optim_states.pt"}
