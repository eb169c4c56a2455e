# Written by `cargo xtask chart`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: readpolicies.readguard.dev
spec:
  group: readguard.dev
  names:
    kind: ReadPolicy
    listKind: ReadPolicyList
    plural: readpolicies
    singular: readpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.include
      name: Include
      type: string
    - jsonPath: .status.conditions[0].status
      name: Valid
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.workloads
      name: Workloads
      priority: 1
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Which pseudo-files some workloads may read, and how much of them.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              exclude:
                description: Processes that are taken out again.
                items:
                  description: Exactly one way to select processes.
                  maxProperties: 1
                  minProperties: 1
                  properties:
                    cgroup:
                      description: A cgroup v2 path or glob. Its descendants are selected too.
                      pattern: ^/.*[^/*?.]
                      type: string
                    container:
                      description: Docker or Podman containers. Every part that is given must match.
                      minProperties: 1
                      properties:
                        image:
                          description: The image's name; `*` and `?` are wildcards.
                          minLength: 1
                          type: string
                        labels:
                          additionalProperties:
                            type: string
                          description: Labels that the container must have.
                          minProperties: 1
                          type: object
                        name:
                          description: The container's name; `*` and `?` are wildcards.
                          minLength: 1
                          type: string
                      type: object
                    env:
                      description: '`NAME` or `NAME=value`: a program that is started with that variable, and its descendants.'
                      maxLength: 126
                      pattern: ^[A-Za-z0-9_.-]+(=[^*?]*)?$
                      type: string
                    executable:
                      description: A program's name as invoked, or its absolute path. Its descendants are selected too.
                      pattern: ^([^/*?]+|/[^*?]+)$
                      type: string
                    pod:
                      description: Kubernetes pods. Every part that is given must match.
                      minProperties: 1
                      properties:
                        matchExpressions:
                          description: Conditions on the pod's labels.
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that the pod must have.
                          type: object
                        namespaces:
                          description: The pod must be in one of these.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      type: object
                    tag:
                      description: Given by `readguard exec --tag`, or by the label `readguard.dev/tag`.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    unit:
                      description: A systemd service or scope, in whichever slice; `*` and `?` are wildcards.
                      pattern: ^[^/ ]+$
                      type: string
                    user:
                      anyOf:
                      - type: integer
                      - type: string
                      description: 'A user''s name or id: every process with that real user id. `workloads` may not have root.'
                      minimum: 0
                      x-kubernetes-int-or-string: true
                  type: object
                maxItems: 4096
                type: array
              include:
                description: Built-in rule sets, for files that none of `rules` matches.
                items:
                  enum:
                  - baseline
                  - strict
                  type: string
                type: array
              mode:
                default: enforce
                description: '`enforce` refuses reads; `audit` only reports them.'
                enum:
                - enforce
                - audit
                type: string
              nodeSelector:
                additionalProperties:
                  type: string
                description: In a cluster, the labels that a node must have for the policy to apply on it.
                type: object
              processRules:
                description: Rules about what a process does, under `exec` and `attach`. Each replaces the included one of its name.
                items:
                  properties:
                    after:
                      description: How long the condition must have lasted, such as `30s`. Not for `out-of-memory`.
                      maxLength: 63
                      pattern: ^([0-9]+(\.[0-9]+)? *[a-z]+ *)+$
                      type: string
                    enabled:
                      description: '`false` drops the rule.'
                      type: boolean
                    message:
                      description: 'Shown with each event: what to do instead.'
                      maxLength: 1024
                      type: string
                    mode:
                      description: With `audit` it only writes an event.
                      enum:
                      - enforce
                      - audit
                      type: string
                    name:
                      description: Which rule it is. What is left out stays as in `baseline`.
                      enum:
                      - out-of-memory
                      - search-fifo
                      - agent-fifo
                      - broken-pipe
                      - long-wait
                      - long-walk
                      type: string
                    reserve:
                      anyOf:
                      - type: integer
                      - type: string
                      description: 'For `out-of-memory`: how much memory to keep free.'
                      minimum: 1
                      pattern: ^([1-9][0-9]*( *[Bb])?|[0-9]+(\.[0-9]+)? *[KkMmGgTt]([Ii]?[Bb]|[Ii]))$
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  type: object
                maxItems: 6
                type: array
              rules:
                description: The first rule that matches a file decides.
                items:
                  properties:
                    action:
                      description: '`deny` fails the open with EACCES; `cap` fails reads with EFBIG once a limit is reached.'
                      enum:
                      - allow
                      - deny
                      - cap
                      type: string
                    except:
                      description: A program that a denial spares, by its name as `ps -c` shows it.
                      maxLength: 15
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    kill:
                      description: The reader also gets SIGKILL.
                      type: boolean
                    maxBytes:
                      anyOf:
                      - type: integer
                      - type: string
                      description: The most that one open file may deliver.
                      minimum: 1
                      pattern: ^([1-9][0-9]*( *[Bb])?|[0-9]+(\.[0-9]+)? *[KkMmGgTt]([Ii]?[Bb]|[Ii]))$
                      x-kubernetes-int-or-string: true
                    maxDiscarded:
                      anyOf:
                      - type: integer
                      - type: string
                      description: Trips when a stream has delivered this much, and its reader has written next to none of it.
                      minimum: 1
                      pattern: ^([1-9][0-9]*( *[Bb])?|[0-9]+(\.[0-9]+)? *[KkMmGgTt]([Ii]?[Bb]|[Ii]))$
                      x-kubernetes-int-or-string: true
                    maxDiskShare:
                      description: Trips when a stream has used up this share of the free space where it is written; with `auto`, all that fits.
                      pattern: ^(auto|[0-9]{1,2}(\.[0-9]{1,2})? *%)$
                      type: string
                    maxMemoryShare:
                      description: Trips when a stream has used up this share of the memory that was left; with `auto`, all that fits.
                      pattern: ^(auto|[0-9]{1,2}(\.[0-9]{1,2})? *%)$
                      type: string
                    maxRetained:
                      anyOf:
                      - type: integer
                      - type: string
                      description: Trips once this much was delivered and the reader's memory has grown by as much.
                      minimum: 1
                      pattern: ^([1-9][0-9]*( *[Bb])?|[0-9]+(\.[0-9]+)? *[KkMmGgTt]([Ii]?[Bb]|[Ii]))$
                      x-kubernetes-int-or-string: true
                    maxSequential:
                      anyOf:
                      - type: integer
                      - type: string
                      description: The longest unbroken run from offset 0. A reader that skips ahead is not counted.
                      minimum: 1
                      pattern: ^([1-9][0-9]*( *[Bb])?|[0-9]+(\.[0-9]+)? *[KkMmGgTt]([Ii]?[Bb]|[Ii]))$
                      x-kubernetes-int-or-string: true
                    maxWalked:
                      anyOf:
                      - type: integer
                      - type: string
                      description: The most that one run may read sequentially from all the files of one name.
                      minimum: 1
                      pattern: ^([1-9][0-9]*( *[Bb])?|[0-9]+(\.[0-9]+)? *[KkMmGgTt]([Ii]?[Bb]|[Ii]))$
                      x-kubernetes-int-or-string: true
                    message:
                      description: 'Shown with each event: why the files are dangerous, and what to do instead.'
                      maxLength: 1024
                      type: string
                    mode:
                      description: With `audit` this rule only reports, and the rules after it decide.
                      enum:
                      - enforce
                      - audit
                      type: string
                    name:
                      description: Names the rule in events. Unique within the policy.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    paths:
                      description: Pseudo-files, by where they conventionally live. `*` and `?` stay within a component; `**` spans them.
                      items:
                        pattern: ^/
                        type: string
                      maxItems: 4096
                      minItems: 1
                      type: array
                    quiet:
                      description: Refusals are counted, but written as no event.
                      type: boolean
                    when:
                      description: Denies only a read-only descriptor without O_NONBLOCK. `blockingRead` still lets it be opened.
                      enum:
                      - blocking
                      - blockingRead
                      type: string
                  required:
                  - name
                  - paths
                  - action
                  type: object
                  x-kubernetes-validations:
                  - message: '`cap` needs a limit, and `allow` and `deny` take none'
                    rule: (self.action == 'cap') == (has(self.maxBytes) || has(self.maxSequential) || has(self.maxRetained) || has(self.maxWalked) || has(self.maxMemoryShare) || has(self.maxDiskShare) || has(self.maxDiscarded))
                  - message: only `deny` takes `when` and `except`, and `allow` takes neither `kill` nor `quiet`
                    rule: (self.action == 'deny' || !(has(self.when) || has(self.except))) && (self.action != 'allow' || !(has(self.kill) || has(self.quiet)))
                maxItems: 4096
                type: array
              taskEnv:
                description: The one environment variable that is copied into events, as `task`.
                maxLength: 63
                pattern: ^[A-Za-z0-9_.-]+$
                type: string
              workloads:
                description: Any one of these selects a process. Only `readguard exec --policy` can do without.
                items:
                  description: Exactly one way to select processes.
                  maxProperties: 1
                  minProperties: 1
                  properties:
                    cgroup:
                      description: A cgroup v2 path or glob. Its descendants are selected too.
                      pattern: ^/.*[^/*?.]
                      type: string
                    container:
                      description: Docker or Podman containers. Every part that is given must match.
                      minProperties: 1
                      properties:
                        image:
                          description: The image's name; `*` and `?` are wildcards.
                          minLength: 1
                          type: string
                        labels:
                          additionalProperties:
                            type: string
                          description: Labels that the container must have.
                          minProperties: 1
                          type: object
                        name:
                          description: The container's name; `*` and `?` are wildcards.
                          minLength: 1
                          type: string
                      type: object
                    env:
                      description: '`NAME` or `NAME=value`: a program that is started with that variable, and its descendants.'
                      maxLength: 126
                      pattern: ^[A-Za-z0-9_.-]+(=[^*?]*)?$
                      type: string
                    executable:
                      description: A program's name as invoked, or its absolute path. Its descendants are selected too.
                      pattern: ^([^/*?]+|/[^*?]+)$
                      type: string
                    pod:
                      description: Kubernetes pods. Every part that is given must match.
                      minProperties: 1
                      properties:
                        matchExpressions:
                          description: Conditions on the pod's labels.
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that the pod must have.
                          type: object
                        namespaces:
                          description: The pod must be in one of these.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      type: object
                    tag:
                      description: Given by `readguard exec --tag`, or by the label `readguard.dev/tag`.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    unit:
                      description: A systemd service or scope, in whichever slice; `*` and `?` are wildcards.
                      pattern: ^[^/ ]+$
                      type: string
                    user:
                      anyOf:
                      - type: integer
                      - type: string
                      description: 'A user''s name or id: every process with that real user id. `workloads` may not have root.'
                      minimum: 0
                      x-kubernetes-int-or-string: true
                  type: object
                maxItems: 4096
                minItems: 1
                type: array
            required:
            - workloads
            type: object
          status:
            description: 'Written by the guard: whether this version of the policy is valid.'
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
              lastValidSpec:
                description: The latest valid spec, as JSON. It stays in force while the spec is invalid.
                type: string
              observedGeneration:
                format: int64
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
