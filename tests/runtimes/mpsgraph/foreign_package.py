"""Saves a package as another tool would, with no note from offrun: x - 2 y, for any number of rows of 3."""

import sys

import Foundation
import Metal
import MetalPerformanceShadersGraph as mps
import objc

with objc.autorelease_pool():
    graph = mps.MPSGraph.alloc().init()
    x = graph.placeholderWithShape_dataType_name_([-1, 3], mps.MPSDataTypeFloat32, "x")
    y = graph.placeholderWithShape_dataType_name_([-1, 3], mps.MPSDataTypeFloat32, "y")
    twice = graph.additionWithPrimaryTensor_secondaryTensor_name_(y, y, None)
    result = graph.subtractionWithPrimaryTensor_secondaryTensor_name_(x, twice, None)
    rows = mps.MPSGraphShapedType.alloc().initWithShape_dataType_([-1, 3], mps.MPSDataTypeFloat32)
    device = mps.MPSGraphDevice.deviceWithMTLDevice_(Metal.MTLCreateSystemDefaultDevice())
    executable = graph.compileWithDevice_feeds_targetTensors_targetOperations_compilationDescriptor_(
        device, {x: rows, y: rows}, [result], None, None
    )
    executable.serializeToMPSGraphPackageAtURL_descriptor_(Foundation.NSURL.fileURLWithPath_(sys.argv[1]), None)
