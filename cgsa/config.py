"""Every setting that this project reads. The defaults are the papers' where they give one."""

import torch
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager

# A config is only usable with the models and data sets that it names.
import cgsa.data
import cgsa.modeling  # noqa: F401

PathManager.set_logging(False)  # or iopath 0.1.9 prints a harmless traceback on the first file


def add_cgsa_config(cfg: CfgNode) -> None:
    _add_model(cfg)
    _add_rtdetr(cfg.MODEL)
    _add_hsa(cfg.MODEL)
    _add_fcos(cfg.MODEL)
    _add_data(cfg)
    _add_training(cfg)
    _add_adaptation(cfg)
    _add_health(cfg)
    _add_ssal(cfg)
    _add_testing(cfg.TEST)


def _add_model(cfg: CfgNode) -> None:
    cfg.FORMAT_VERSION = 1  # of this config and of the weights saved beside it
    model = cfg.MODEL
    model.META_ARCHITECTURE = "SlotAwareDetector"  # or DropoutFCOS
    model.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    model.PRECISION = "auto"  # auto, bf16, fp16 or fp32
    model.DETECTOR = "rtdetr"  # rtdetr: ours; hub: a DETR-family model run by `transformers`
    model.HUB_CONFIG = ""  # a hub model's own config and preprocessing; taken from WEIGHTS
    model.CLASS_NAMES = []  # of the class head; empty: from the training labels, else from WEIGHTS
    model.KEEP_CLASSES = []  # detect and learn only these; empty: all
    model.EVERY_CLASS_OF_QUERY = False  # a softmax detector also reports a query's other classes
    model.DUPLICATE_IOU = 1.0  # a query that overlaps a surer one of its class by more scores 0
    model.REFINE_BOXES = False  # a small head corrects a single-scale hub model's boxes
    model.LENS = False  # enlarge where small objects are, and shrink the rest; a committee aims it
    model.PRETRAINED = True  # download the timm backbone and the ViT unless WEIGHTS holds them
    # Or build_timm_feature_backbone, or build_vgg16_backbone.
    model.BACKBONE.NAME = "build_resnet_vd_backbone"
    model.BACKBONE.TIMM_NAME = "resnet18.a1_in1k"
    # 0: train all; 1: not the stem; 2: nor the first stage; ... MODEL.DETECTOR hub ignores it.
    model.BACKBONE.FREEZE_AT = 1
    model.BACKBONE.FREEZE_NORM = True
    model.RESNETS.DEPTH = 50  # of ResNet-vd: 18, 34, 50 or 101


def _add_rtdetr(model: CfgNode) -> None:
    node = model.RTDETR = CfgNode()
    node.ENCODER_WIDTH = 256
    node.ENCODER_HIDDEN = 1024  # of the encoder's MLP
    node.FUSION_WIDTH = 256  # of the encoder's CSP blocks
    node.WIDTH = 256  # of the queries
    node.HIDDEN = 1024  # of the decoder's MLPs
    node.HEADS = 8
    node.LAYERS = 6
    node.QUERIES = 300
    node.POINTS = 4  # sampled per head and level
    node.DISCRETE_SAMPLING = False  # v2's "dsp" variant: whole cells, no interpolation

    node.DENOISING = CfgNode()
    node.DENOISING.QUERIES = 100  # near copies of the targets; as many far ones come with them
    node.DENOISING.LABEL_NOISE = 0.5
    node.DENOISING.BOX_NOISE = 1.0

    node.MATCHER = CfgNode()
    node.MATCHER.CLASS_COST = 2.0
    node.MATCHER.L1_COST = 5.0
    node.MATCHER.GIOU_COST = 2.0
    node.MATCHER.ALPHA = 0.25
    node.MATCHER.GAMMA = 2.0  # CGSA's code has 1.5

    node.LOSS = CfgNode()
    node.LOSS.CLASS_LOSS = "varifocal"  # or focal, as Eq. 10 is printed
    node.LOSS.CLASS_WEIGHT = 1.0
    node.LOSS.L1_WEIGHT = 5.0
    node.LOSS.GIOU_WEIGHT = 2.0
    node.LOSS.VARIFOCAL_ALPHA = 0.75
    node.LOSS.FOCAL_ALPHA = 0.25
    node.LOSS.GAMMA = 2.0


def _add_hsa(model: CfgNode) -> None:
    node = model.HSA = CfgNode()
    node.ENABLED = True
    node.WEIGHTS = ""  # pretrained slots; used only where MODEL.WEIGHTS brings none
    node.ENCODER = "timm/vit_base_patch16_224.dino"  # a timm or hub ViT, or "backbone"
    node.ENCODER_DESCRIPTION = ""  # the ViT's architecture and preprocessing; filled in by a run
    node.ENCODER_SIZE = 320  # side of the ViT's input
    node.GRID = 16  # side of the grid that backbone features are pooled to
    node.SLOTS = 5  # per parent
    node.DEPTH = 2
    node.WIDTH = 256
    node.DECODER_WIDTH = 2048
    node.ITERATIONS = 3
    node.DROPOUT = 0.1
    node.GUIDED = False  # not in the paper: attention guides masks and children, for short runs
    node.LOSS = "mse"  # or l1
    node.LOSS_WEIGHT = 1.0
    node.FINE_TOKEN_SHARE = 1.0  # under 1, an approximation: the finest level trains on a sample


def _add_fcos(model: CfgNode) -> None:
    node = model.FCOS = CfgNode()
    node.WIDTH = 256  # of the pyramid, the towers and SSAL's discriminators
    node.CONVS = 4  # in each tower
    node.STRIDE_UNITS = False  # predict distances in strides, which short runs learn sooner
    node.DROPOUT = 0.1  # of whole channels, in training and mining
    node.MIN_PROBABILITY = 0.05
    node.CANDIDATES_PER_LEVEL = 1000
    node.NMS = 0.6


def _add_data(cfg: CfgNode) -> None:
    # DATASETS.TRAIN and .TEST take registered names or paths. Adaptation reads no label of TRAIN.
    cfg.DATASETS.SOURCE = ()  # labelled source data, for SSAL
    cfg.DATALOADER.NUM_WORKERS = 4 if torch.cuda.is_available() else 0  # per process

    node = cfg.INPUT
    node.FORMAT = "RGB"
    node.MIN_SIZE_TEST = 0  # turns off DefaultPredictor's resizing: the model has its own rule
    node.SIZE = (640, 640)  # (height, width), or with KEEP_ASPECT (short side, longest long side)
    node.KEEP_ASPECT = False
    node.TRAIN_SCALES = [1.0]  # each batch is enlarged by one of these
    node.FLIP = 0.5  # this and the next are probabilities

    node.SOURCE = CfgNode()  # augmentation of labelled images; a committee's too, colour aside
    node.SOURCE.PHOTOMETRIC = 0.5
    node.SOURCE.ZOOM_OUT = 0.5
    node.SOURCE.MAX_ZOOM_OUT = 4.0
    node.SOURCE.IOU_CROP = 0.8
    node.SOURCE.MIN_CROP = 0.3  # smallest share of a side that a crop keeps
    node.SOURCE.SHAKE = 0.0  # a small move and zoom that keeps the shape
    node.SOURCE.PLAIN_EPOCHS = 1.0  # the last epochs have nothing but the flip

    node.STRONG = CfgNode()  # the student's view of unlabelled images
    node.STRONG.JITTER = 0.8
    node.STRONG.JITTER_STRENGTH = (0.4, 0.4, 0.4, 0.1)  # brightness, contrast, saturation, hue
    node.STRONG.GREY = 0.2
    node.STRONG.BLUR = 0.5
    node.STRONG.BLUR_SIGMA = (0.1, 2.0)  # in pixels of the model's input


def _add_training(cfg: CfgNode) -> None:
    cfg.METHOD = "supervised"  # supervised, hsa_pretraining, cgsa or ssal
    cfg.VIS_PERIOD = 0  # steps between pictures of the slot masks; 0: none
    cfg.SEED = 0  # negative: drawn at the start, then saved

    node = cfg.SOLVER
    node.MAX_ITER = 0  # steps; 0: from MINUTES
    node.MINUTES = 0.0  # wall time, measured into steps once; 0: from EPOCHS
    node.MAX_TIMED_ITER = 0  # MINUTES give at most this many steps; 0: any number
    node.EPOCHS = 72.0
    node.IMS_PER_BATCH = 16  # of one step, over all processes and accumulated passes
    node.ACCUMULATE = 1  # passes per step
    node.OPTIMIZER = "adamw"  # or sgd, with SOLVER.MOMENTUM
    node.BETAS = (0.9, 0.999)
    node.BASE_LR = 1e-4
    node.BACKBONE_LR_FACTOR = 0.1  # 0 also spares its backward pass
    node.HSA_LR_FACTOR = 0.1
    node.REFINER_LR_FACTOR = 1.0
    node.BIAS_LR_FACTOR = 1.0
    node.WEIGHT_DECAY = 1e-4
    node.WEIGHT_DECAY_NORM = 0.0
    node.WEIGHT_DECAY_BIAS = 1e-4
    node.WARMUP_ITERS = 2000  # negative: a tenth of the run
    node.WARMUP_METHOD = "linear"  # or constant, at SOLVER.WARMUP_FACTOR
    node.FINAL_LR_FACTOR = 1.0  # under 1: the rate falls to this share along a cosine
    node.CLIP_NORM = 0.1  # of all gradients together; 0: no clipping
    node.SYNC_NORM = True  # batch statistics over all processes
    node.MAX_SKIPPED_STEPS = 20  # non-finite steps in a row that end the run
    node.CHECKPOINT_PERIOD = 1000
    node.CHECKPOINTS_KEPT = 2  # besides the final one

    node = cfg.EMA = CfgNode()  # the averaged model, which is the one that a run delivers
    node.MOMENTUM = 0.9999  # negative: from HORIZON
    node.HORIZON = 0.1  # the share of the run that the average spans
    node.MIN_HORIZON_STEPS = 1
    node.RAMP_STEPS = 2000  # the momentum rises as 1 - exp(-step / this); 0: constant


def _add_adaptation(cfg: CfgNode) -> None:
    node = cfg.ADAPT = CfgNode()
    # ema: the averaged model; periodic: a copy of the student; committee: not in the paper.
    node.TEACHER = "ema"
    node.COMMITTEE_SCALES = [1.0, 1.25]  # of its views; the first, third, ... are mirrored
    node.TEACHER_PERIOD = 0  # steps between the periodic teacher's copies; 0: an epoch
    node.TEACHER_SCALE = 1.0  # the teacher's view is this much larger than the model's size
    node.NORM_IMAGES = 0  # re-estimate live batch norms on this many target images first
    node.KEEP_NORMS = False  # those statistics only vote in a committee: its student has the old
    node.REFIT_IMAGES = 0  # under KEEP_NORMS, the class head is last fitted on up to this many
    node.MAX_REPEATS = 1  # how often in an epoch a committee's student sees a rare class's image
    node.NMS = 0.5  # class-wise, on pseudo-labels
    node.MAX_EMPTY_STEPS = 100  # steps in a row without a pseudo-label that end the run

    node.THRESHOLD = CfgNode()
    node.THRESHOLD.SCHEDULE = "cosine"  # cosine, fixed (at HIGH), exponential or sigmoid
    node.THRESHOLD.HIGH = 0.55
    node.THRESHOLD.LOW = 0.40
    node.THRESHOLD.BURN_IN_EPOCHS = 0.0  # spent at HIGH before the schedule starts
    node.THRESHOLD.DECAY_PER_EPOCH = 0.25  # exponential
    node.THRESHOLD.STEEPNESS = -10.0  # sigmoid; positive, as printed in the paper, it rises

    node.CONTRAST = CfgNode()  # CGSC; needs HSA, and is off without it
    node.CONTRAST.ENABLED = True
    node.CONTRAST.WEIGHT = 0.05
    node.CONTRAST.TEMPERATURE = 0.07
    node.CONTRAST.MOMENTUM = 0.9  # of the prototypes
    node.CONTRAST.SCORE_FLOOR = -1.0  # of queries that count; negative: the current threshold


def _add_health(cfg: CfgNode) -> None:
    node = cfg.HEALTH = CfgNode()  # judging an adaptation without labels; not in the papers
    node.ENABLED = False  # deliver the healthiest candidate, and stop a run that collapses
    node.CHECKS = 8  # candidates, evenly spaced, besides the one after the first step
    node.IMAGES = 128  # held out of training for it, and never more than a fifth
    node.SCALES = [1.0, 1.25]  # as ADAPT.COMMITTEE_SCALES, of the committee that judges


def _add_ssal(cfg: CfgNode) -> None:
    node = cfg.SSAL = CfgNode()
    node.ROUNDS = (5000, 10000, 10000)  # relative lengths; the first has no pseudo-labels
    node.ROUND_LR_FACTORS = (1.0, 0.2, 0.2)
    node.FULL_RATE_STEPS = 0  # a shorter run lowers its rate in proportion
    node.PSEUDO_LABELS = True  # UGPL
    node.ALIGNMENT = True  # UGT

    node.PASSES = 10  # N; with 1 there is no dropout and confidence alone decides
    node.IOU = 0.5  # gamma
    node.BEST_MATCH_ONLY = False  # count at most one overlap in each other pass
    node.MIN_CONFIDENCE = 0.5  # kappa 1
    node.MIN_OVERLAP_SHARE = 0.5  # kappa 2, as a share of PASSES
    node.LOCALISATION_TEST = True  # False: ignore the number of overlaps
    node.VARIANCE_TEST = False  # PL†
    node.MAX_VARIANCE = 0.01  # kappa 0

    node.ANCHORS = "uncertain"  # or unlabelled (all that is no pseudo-label), or certain
    node.EXTENDED_TILES = False  # ET†
    node.RANDOM_TILES = False  # crops of at least 60% of the image, wherever the objects are
    node.WHOLE_IMAGE_SHARE = 0.0  # of steps that align whole images: FI† is 0.5, global 1
    node.TILE_FACTOR = 5.0  # W
    node.MIN_TILE_SIDE = 64
    node.DISCRIMINATOR_CONVS = 4
    node.REVERSAL = 0.01  # the features get the discriminators' gradient times minus this
    node.ADVERSARIAL_WEIGHT = 0.1


def _add_testing(node: CfgNode) -> None:
    node.DETECTIONS_PER_IMAGE = 300
    node.MIN_SCORE = 0.0  # lower detections are dropped; raise it for pictures, never for AP
    node.PROTOCOL = "coco"  # coco, voc07 (11-point) or voc12 (all-point)
    node.IMS_PER_BATCH = 4  # per process
    node.AT_START = False  # also score the model that training starts from
    node.CANDIDATES = False  # also score each model whose health is checked
    node.STUDENT = False  # also score the student at the end
