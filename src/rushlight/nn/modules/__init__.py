"""The modules, a file a family. To add a class, name it in the table, which gives each file its `__all__`."""

from typing import TYPE_CHECKING

from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.nn.modules.activation import *  # noqa: F403
    from rushlight.nn.modules.adaptive import *  # noqa: F403
    from rushlight.nn.modules.attention import *  # noqa: F403
    from rushlight.nn.modules.batchnorm import *  # noqa: F403
    from rushlight.nn.modules.channelshuffle import *  # noqa: F403
    from rushlight.nn.modules.container import *  # noqa: F403
    from rushlight.nn.modules.conv import *  # noqa: F403
    from rushlight.nn.modules.distance import *  # noqa: F403
    from rushlight.nn.modules.dropout import *  # noqa: F403
    from rushlight.nn.modules.flatten import *  # noqa: F403
    from rushlight.nn.modules.fold import *  # noqa: F403
    from rushlight.nn.modules.instancenorm import *  # noqa: F403
    from rushlight.nn.modules.lazy import *  # noqa: F403
    from rushlight.nn.modules.linear import *  # noqa: F403
    from rushlight.nn.modules.linear_cross_entropy import *  # noqa: F403
    from rushlight.nn.modules.loss import *  # noqa: F403
    from rushlight.nn.modules.module import *  # noqa: F403
    from rushlight.nn.modules.normalization import *  # noqa: F403
    from rushlight.nn.modules.padding import *  # noqa: F403
    from rushlight.nn.modules.pixelshuffle import *  # noqa: F403
    from rushlight.nn.modules.pooling import *  # noqa: F403
    from rushlight.nn.modules.rnn import *  # noqa: F403
    from rushlight.nn.modules.sparse import *  # noqa: F403
    from rushlight.nn.modules.transformer import *  # noqa: F403
    from rushlight.nn.modules.upsampling import *  # noqa: F403

export_lazily(
    globals(),
    {
        "activation": (
            "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid "
            "LogSoftmax Mish PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmax2d Softmin "
            "Softplus Softshrink Softsign Tanh Tanhshrink Threshold"
        ),
        "adaptive": "AdaptiveLogSoftmaxWithLoss",
        "attention": "MultiheadAttention",
        "batchnorm": "BatchNorm1d BatchNorm2d BatchNorm3d SyncBatchNorm",
        "container": "ModuleDict ModuleList ParameterDict ParameterList Sequential",
        "conv": "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d",
        "distance": "CosineSimilarity PairwiseDistance",
        "dropout": "AlphaDropout Dropout Dropout1d Dropout2d Dropout3d FeatureAlphaDropout",
        "flatten": "Flatten Unflatten",
        "fold": "Fold Unfold",
        "instancenorm": "InstanceNorm1d InstanceNorm2d InstanceNorm3d",
        "linear": "Bilinear Identity Linear",
        "linear_cross_entropy": "LinearCrossEntropyLoss LinearCrossEntropyOptions",
        "loss": (
            "BCELoss BCEWithLogitsLoss CosineEmbeddingLoss CrossEntropyLoss GaussianNLLLoss "
            "HingeEmbeddingLoss HuberLoss KLDivLoss L1Loss MSELoss MarginRankingLoss "
            "MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss NLLLoss PoissonNLLLoss "
            "SmoothL1Loss SoftMarginLoss TripletMarginLoss TripletMarginWithDistanceLoss "
            "CTCLoss NLLLoss2d"
        ),
        "module": "Module",
        "normalization": "GroupNorm LayerNorm LocalResponseNorm RMSNorm",
        "rnn": "GRU GRUCell LSTM LSTMCell RNN RNNBase RNNCell RNNCellBase",
        "transformer": (
            "Transformer TransformerDecoder TransformerDecoderLayer TransformerEncoder "
            "TransformerEncoderLayer"
        ),
        "sparse": "Embedding EmbeddingBag",
        "channelshuffle": "ChannelShuffle",
        "padding": (
            "CircularPad1d CircularPad2d CircularPad3d ConstantPad1d ConstantPad2d ConstantPad3d "
            "ReflectionPad1d ReflectionPad2d ReflectionPad3d ReplicationPad1d ReplicationPad2d "
            "ReplicationPad3d ZeroPad1d ZeroPad2d ZeroPad3d"
        ),
        "pixelshuffle": "PixelShuffle PixelUnshuffle",
        "pooling": (
            "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool1d "
            "AdaptiveMaxPool2d AdaptiveMaxPool3d AvgPool1d AvgPool2d AvgPool3d LPPool1d LPPool2d "
            "LPPool3d MaxPool1d MaxPool2d MaxPool3d MaxUnpool1d MaxUnpool2d MaxUnpool3d "
            "FractionalMaxPool2d FractionalMaxPool3d"
        ),
        "upsampling": "Upsample UpsamplingBilinear2d UpsamplingNearest2d",
        "lazy": (
            "LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d LazyConv1d LazyConv2d LazyConv3d "
            "LazyConvTranspose1d LazyConvTranspose2d LazyConvTranspose3d LazyInstanceNorm1d "
            "LazyInstanceNorm2d LazyInstanceNorm3d LazyLinear"
        ),
    },
)
