# PIPELINE DEFINITION
# Name: image-statistics
# Description: Measures images exactly. `config` is YAML text with the keys of an imagenorm config.
# Inputs:
#    config: str [Default: '']
#    data: str
# Outputs:
#    metrics: system.Metrics
#    report: system.HTML
#    statistics: system.Artifact
components:
  comp-image-statistics:
    executorLabel: exec-image-statistics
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
deploymentSpec:
  executors:
    exec-image-statistics:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - image_statistics
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef image_statistics(\n    data: str, statistics: Output[Artifact],\
          \ metrics: Output[Metrics], report: Output[HTML], config: str = \"\"\n)\
          \ -> None:\n    \"\"\"Measures images exactly. `config` is YAML text with\
          \ the keys of an imagenorm config.\"\"\"\n    from imagenorm.tfx.kubeflow\
          \ import steps\n\n    metrics.metadata.update(steps.measure(data, config,\
          \ statistics=statistics.path, report=report.path))\n\n"
        image: imagenorm:0.3.0
pipelineInfo:
  name: image-statistics
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: image-statistics
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: image-statistics
        statistics:
          artifactSelectors:
          - outputArtifactKey: statistics
            producerSubtask: image-statistics
    tasks:
      image-statistics:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-image-statistics
        inputs:
          parameters:
            config:
              componentInputParameter: config
            data:
              componentInputParameter: data
        taskInfo:
          name: image-statistics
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.16.1
