# PIPELINE DEFINITION
# Name: image-transform
# Description: Fits a transform graph on the training split. `config` is YAML text with the keys of an imagenorm config.
# Inputs:
#    config: str [Default: '']
#    data: str
# Outputs:
#    metrics: system.Metrics
#    report: system.HTML
#    statistics: system.Artifact
#    transform_graph: system.Artifact
components:
  comp-image-transform:
    executorLabel: exec-image-transform
    inputDefinitions:
      parameters:
        config:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        data:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        statistics:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        transform_graph:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-image-transform:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - image_transform
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef image_transform(\n    data: str,\n    transform_graph: Output[Artifact],\n\
          \    statistics: Output[Artifact],\n    metrics: Output[Metrics],\n    report:\
          \ Output[HTML],\n    config: str = \"\",\n) -> None:\n    \"\"\"Fits a transform\
          \ graph on the training split. `config` is YAML text with the keys of an\
          \ imagenorm config.\"\"\"\n    from imagenorm.tfx.kubeflow import steps\n\
          \n    paths = {\"transform_graph\": transform_graph.path, \"statistics\"\
          : statistics.path, \"report\": report.path}\n    metrics.metadata.update(steps.fit(data,\
          \ config, **paths))\n\n"
        image: imagenorm:0.3.0
pipelineInfo:
  name: image-transform
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: image-transform
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: image-transform
        statistics:
          artifactSelectors:
          - outputArtifactKey: statistics
            producerSubtask: image-transform
        transform_graph:
          artifactSelectors:
          - outputArtifactKey: transform_graph
            producerSubtask: image-transform
    tasks:
      image-transform:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-image-transform
        inputs:
          parameters:
            config:
              componentInputParameter: config
            data:
              componentInputParameter: data
        taskInfo:
          name: image-transform
  inputDefinitions:
    parameters:
      config:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      data:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
      statistics:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
      transform_graph:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.16.1
